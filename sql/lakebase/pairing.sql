-- What Postgres knows of a table's archive.

-- The one archive that may clear and prune a table's rows. A branch inherits its parent's rows, under another `place`.
CREATE TABLE IF NOT EXISTS coldtier.pairing (
  table_name text NOT NULL,
  place text NOT NULL,
  parent regclass NOT NULL,
  archive text NOT NULL,
  history text NOT NULL,
  -- The archive's mark is at least `seen`, and at most `announced`. Otherwise one side has been rolled back.
  seen int NOT NULL,
  announced int NOT NULL,
  -- When a person last said that the two go together as they are.
  adopted_at timestamptz,
  -- The archive's last erasure, as of when one last ran to its end. If the ledger has another, a side may have erased rows.
  erased_at timestamptz,
  PRIMARY KEY (table_name, place)
);

-- Dropped chunks that are known to have had more rows than the archive has. It outlasts the history that showed it.
CREATE TABLE IF NOT EXISTS coldtier.shortfall (
  parent regclass NOT NULL,
  bounds tstzrange NOT NULL,
  least_rows bigint NOT NULL,
  PRIMARY KEY (parent, bounds)
);
