-- The ChronoTable's constraints, and the foreign keys that point at it.

-- Postgres attaches only a table that meets the parent's valid constraints, so old rows that break a newer one can come
-- back only once it is NOT VALID. NULL where the constraint is not the parent's, such as a domain's.
-- Before Postgres 18, a partitioned table's foreign key cannot be NOT VALID.
CREATE OR REPLACE FUNCTION coldtier.loosening(parent regclass, constraint_name text, null_column text) RETURNS text
LANGUAGE sql STABLE AS $$
  SELECT format('To take these rows as they are, make the constraint apply to new rows only: ALTER TABLE %s %s NOT VALID;',
    coldtier.name_of(parent), change)
  FROM (
    SELECT format('DROP CONSTRAINT %1$I, ADD CONSTRAINT %1$I %2$s', conname, pg_get_constraintdef(oid))
    FROM pg_constraint WHERE conrelid = parent AND conname = constraint_name
      AND (contype = 'c' OR contype = 'f' AND current_setting('server_version_num')::int >= 180000)
    UNION ALL
    SELECT format('ALTER %1$I DROP NOT NULL, ADD CHECK (%1$I IS NOT NULL)', null_column) WHERE null_column <> ''
  ) AS changes (change)
$$;

-- LIKE copies a NOT VALID constraint as a valid one. It comes off the empty table, and goes back on the full one.
CREATE OR REPLACE FUNCTION coldtier.unvalidated_checks(parent regclass, staged regclass)
RETURNS TABLE (removal text, addition text) LANGUAGE sql STABLE AS $$
  SELECT format('ALTER TABLE %s DROP CONSTRAINT IF EXISTS %I', staged, conname),
    format('ALTER TABLE %1$s DROP CONSTRAINT IF EXISTS %2$I, ADD CONSTRAINT %2$I %3$s', staged, conname, pg_get_constraintdef(oid))
  FROM pg_constraint WHERE conrelid = parent AND contype IN ('c', 'n') AND NOT convalidated
$$;

-- Left to ATTACH, a foreign key is validated while writers to the table it points at are locked out. So the staging
-- table gets it first, and validates it in another transaction. Takes one such step, and says whether there was any.
CREATE OR REPLACE FUNCTION coldtier.prepare_foreign_key(parent regclass, staged regclass) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
  statement text;
BEGIN
  SELECT CASE WHEN own.oid IS NULL
    THEN format('ALTER TABLE %s ADD CONSTRAINT %I %s NOT VALID', staged, wanted.conname, pg_get_constraintdef(wanted.oid))
    ELSE format('ALTER TABLE %s VALIDATE CONSTRAINT %I', staged, wanted.conname) END
  INTO statement
  FROM pg_constraint AS wanted LEFT JOIN pg_constraint AS own ON (own.conrelid, own.conname) = (staged, wanted.conname)
  WHERE wanted.conrelid = parent AND wanted.contype = 'f' AND wanted.conparentid = 0 AND wanted.confrelid <> parent
    AND staged IS NOT NULL AND (own.oid IS NULL OR wanted.convalidated AND NOT own.convalidated)
    AND (SELECT bool_and(has_column_privilege(wanted.confrelid, number, 'REFERENCES')) FROM unnest(wanted.confkey) AS number)
  ORDER BY wanted.oid LIMIT 1;
  IF FOUND THEN EXECUTE statement; END IF;
  RETURN FOUND;
END $$;

CREATE OR REPLACE FUNCTION coldtier.refuse_orphans(parent regclass, constraint_name text, detail text) RETURNS void
LANGUAGE sql AS $$
  SELECT coldtier.fail('failed', 'VALUE_REFUSED',
    format('The archive has rows that the foreign key %I refuses, and Postgres attaches no chunk that breaks one. %s',
      constraint_name, left(detail, 400)),
    concat_ws(E'\n',
      format('Nothing of this chunk was attached. Put the missing rows back into %s, or leave out the rows that need them '
        'with a narrower range or a match. The archive itself can be queried in the lakehouse.', coldtier.name_of(confrelid)),
      coldtier.loosening(parent, constraint_name, NULL)))
  FROM pg_constraint WHERE conrelid = parent AND conname = constraint_name
$$;

CREATE OR REPLACE FUNCTION coldtier.keys_into(parent regclass) RETURNS SETOF pg_constraint LANGUAGE sql STABLE AS $$
  SELECT * FROM pg_constraint WHERE confrelid = parent AND contype = 'f' AND conparentid = 0
$$;

-- Postgres detaches no partition that rows point at, and deleting its rows might cascade to those.
CREATE OR REPLACE FUNCTION coldtier.require_unreferenced(parent regclass, relation regclass) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  foreign_key pg_constraint;
  pointing text;
  amount int8;
BEGIN
  FOR foreign_key IN SELECT * FROM coldtier.keys_into(parent) WHERE has_table_privilege(conrelid, 'SELECT') LOOP
    SELECT format('FROM %s WHERE (%s) IN (SELECT %s FROM %s)',
      coldtier.name_of(foreign_key.conrelid), string_agg(quote_ident(theirs.name), ', '),
      string_agg(quote_ident(ours.name), ', '), coldtier.name_of(relation))
    INTO pointing
    FROM unnest(foreign_key.conkey, foreign_key.confkey) AS pair (their_number, our_number)
    JOIN coldtier.column_numbers(foreign_key.conrelid) AS theirs ON theirs.number = their_number
    JOIN coldtier.column_numbers(parent) AS ours ON ours.number = our_number;
    EXECUTE 'SELECT count(*) ' || pointing INTO amount;
    PERFORM coldtier.fail('check', 'ROWS_REFERENCED',
      format('The foreign key %I points at this chunk from %s of the rows of %s, so its rows cannot go.',
        foreign_key.conname, amount, coldtier.name_of(foreign_key.conrelid)),
      format('The chunk was kept. It can go once those rows point elsewhere or are gone. To list them: SELECT * %s;', pointing))
    WHERE amount > 0;
  END LOOP;
END $$;

-- A partition that a foreign key points at cannot be dropped while it is attached.
CREATE OR REPLACE FUNCTION coldtier.drop_partition(parent regclass, relation regclass) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  IF coldtier.is_attached(relation) AND EXISTS (SELECT FROM coldtier.keys_into(parent)) THEN
    EXECUTE format('ALTER TABLE %s DETACH PARTITION %s', parent, relation);
  END IF;
  EXECUTE format('DROP TABLE %s', relation);
END $$;
