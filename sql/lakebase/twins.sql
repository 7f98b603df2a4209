-- Which of a shadow's columns is which of its table's. It goes by column numbers, as names come and go.

-- How the two stood when they were last aligned. A dump does not keep numbers, so plain OIDs make a restored row void.
CREATE TABLE IF NOT EXISTS coldtier.alignment (
  parent oid NOT NULL,
  shadow oid NOT NULL,
  -- [{number, twin, version, twin_version}]. A version is the xmin of the column's row in the catalog.
  pairs jsonb NOT NULL,
  -- The highest column numbers, dropped ones included.
  last_number int2 NOT NULL,
  last_twin int2 NOT NULL,
  files oid[] NOT NULL,
  -- The columns in which a queued row may differ from its copies in table and shadow.
  unsure int2[] NOT NULL,
  PRIMARY KEY (parent, shadow)
);

CREATE OR REPLACE FUNCTION coldtier.attributes(relation oid) RETURNS TABLE (
  number int2, name name, type oid, modifier int, is_required boolean, is_dropped boolean, version xid, replaced_by xid)
LANGUAGE sql STABLE AS $$
  SELECT attnum, attname, atttypid, atttypmod, attnotnull, attisdropped, xmin, xmax FROM pg_catalog.pg_attribute
  WHERE attrelid = relation AND attnum > 0 AND attname <> :'marker'
$$;

-- Unlike pg_partition_tree, it locks nothing.
CREATE OR REPLACE FUNCTION coldtier.family(parent oid) RETURNS SETOF oid LANGUAGE sql STABLE AS $$
  WITH RECURSIVE members (oid) AS (
    SELECT parent UNION ALL SELECT inhrelid FROM members JOIN pg_catalog.pg_inherits ON inhparent = members.oid)
  TABLE members
$$;

CREATE OR REPLACE FUNCTION coldtier.files(parent oid) RETURNS oid[] LANGUAGE sql STABLE AS $$
  SELECT ARRAY(SELECT relfilenode FROM pg_catalog.pg_class JOIN coldtier.family(parent) AS member ON member = oid WHERE relfilenode <> 0)
$$;

-- A table's file has the table's own number until it is rewritten.
CREATE OR REPLACE FUNCTION coldtier.rewritten_files(parent oid) RETURNS oid[] LANGUAGE sql STABLE AS $$
  SELECT ARRAY(SELECT unnest(coldtier.files(parent)) EXCEPT SELECT coldtier.family(parent))
$$;

-- Pairs the columns that came since the last alignment: by name, unless that changes their order, and else by their
-- place in the order of creation. The record is NULL before the first alignment.
CREATE OR REPLACE FUNCTION coldtier.pair_columns(parent oid, shadow oid, known coldtier.alignment)
RETURNS TABLE (number int2, twin int2) LANGUAGE sql STABLE AS $$
  WITH own AS (SELECT * FROM coldtier.attributes(parent)), held AS (SELECT * FROM coldtier.attributes(shadow)),
  recorded AS (
    SELECT pair.* FROM jsonb_to_recordset(known.pairs) AS pair (number int2, twin int2)
    JOIN own USING (number) JOIN held ON held.number = twin WHERE NOT own.is_dropped AND NOT held.is_dropped
  ), namesakes AS (
    SELECT own.number, held.number AS twin FROM own JOIN held USING (name)
    WHERE NOT own.is_dropped AND own.number NOT IN (SELECT number FROM recorded) AND held.number > coalesce(known.last_twin, 0)
  ), sure AS (
    TABLE recorded UNION ALL
    SELECT * FROM namesakes AS one
    WHERE NOT EXISTS (SELECT FROM namesakes AS other WHERE (other.number < one.number) <> (other.twin < one.twin))
  ), own_places AS (
    SELECT number, is_dropped, row_number() OVER (ORDER BY number) AS place FROM own
    WHERE number > coalesce(known.last_number, 0) AND NOT (is_dropped AND age(version) >= (
      SELECT age(xmin) FROM pg_catalog.pg_attribute WHERE attrelid = shadow AND attname = 'ctid'))
  ), held_places AS (
    SELECT number, is_dropped, row_number() OVER (ORDER BY number) AS place FROM held WHERE number > coalesce(known.last_twin, 0)
  )
  TABLE sure UNION ALL
  SELECT own.number, held.number FROM own_places AS own JOIN held_places AS held USING (place)
  WHERE NOT own.is_dropped AND NOT held.is_dropped
    AND NOT EXISTS (SELECT FROM sure WHERE sure.number = own.number OR sure.twin = held.number)
$$;

-- A row for each column of either side. A shadow's column may lack the table's length or precision.
--   is_rewritten  its values in the table may have changed without a write, as by USING or a volatile default
--   is_doubtful   and the shadow's have not
CREATE OR REPLACE FUNCTION coldtier.twins(of_parent oid, of_shadow oid) RETURNS TABLE (
  number int2, name name, type text, twin int2, twin_name name,
  is_retyped boolean, is_stricter boolean, is_rewritten boolean, is_doubtful boolean)
LANGUAGE sql STABLE AS $$
  WITH known AS MATERIALIZED (
    -- A change of a column rewrites every partition or none, unlike a TRUNCATE or a VACUUM FULL.
    SELECT record, NOT coalesce(coldtier.files(of_parent) && (record).files OR coldtier.rewritten_files(of_parent) <@ (record).files, false) AS has_new_files
    FROM (SELECT (SELECT own FROM coldtier.alignment AS own WHERE (parent, shadow) = (of_parent, of_shadow))) AS found (record)
  ), pairs AS (
    SELECT pair.*, was.version::text AS was, was.twin_version::text AS twin_was
    FROM known, coldtier.pair_columns(of_parent, of_shadow, record) AS pair
    LEFT JOIN LATERAL jsonb_to_recordset((record).pairs) AS was (number int2, twin int2, version xid, twin_version xid) USING (number, twin)
  )
  SELECT own.number, own.name, format_type(own.type, own.modifier), held.number, held.name,
    is_retyped, coalesce(held.is_required AND NOT own.is_required, false), is_rewritten,
    is_rewritten AND coalesce(held.number IS NULL OR is_retyped OR twin_was = held.version::text, false)
  FROM (SELECT * FROM coldtier.attributes(of_parent) WHERE NOT is_dropped) AS own
  LEFT JOIN pairs USING (number)
  FULL JOIN (SELECT * FROM coldtier.attributes(of_shadow) WHERE NOT is_dropped) AS held ON held.number = pairs.twin,
  known, LATERAL (SELECT
    coalesce(held.type <> own.type OR held.modifier NOT IN (-1, own.modifier), false),
    own.number IS NOT NULL AND own.name IS DISTINCT FROM coldtier.time_column(of_parent) AND (
      has_new_files AND was IS DISTINCT FROM own.version::text OR held.number IS NULL AND own.number <= (record).last_number)
  ) AS judged (is_retyped, is_rewritten)
$$;

-- Whether a row of the table can go into the shadow as it is.
CREATE OR REPLACE FUNCTION coldtier.is_shaped(parent oid, shadow oid) RETURNS boolean LANGUAGE sql STABLE AS $$
  SELECT NOT EXISTS (
    SELECT FROM coldtier.twins(parent, shadow) WHERE name IS DISTINCT FROM twin_name OR is_retyped OR is_stricter OR is_doubtful)
$$;

-- The column by which the mirror finds old rows: a ChronoTable's time, or a RollUp's first.
CREATE OR REPLACE FUNCTION coldtier.finding_column(parent oid) RETURNS TABLE (number int2, name name, type text)
LANGUAGE sql STABLE AS $$
  SELECT number, name, format_type(type, modifier) FROM coldtier.attributes(parent)
  WHERE NOT is_dropped AND coalesce(name = coldtier.time_column(parent), type = ANY ('{timestamptz, timestamp, date}'::regtype[]))
  ORDER BY number LIMIT 1
$$;

-- `pattern` for each of the table's columns, or of those `among`, as a list. It gets the name, the number and the type.
CREATE OR REPLACE FUNCTION coldtier.each_column(parent oid, pattern text, among int2[] DEFAULT NULL) RETURNS text
LANGUAGE sql STABLE AS $$
  SELECT coalesce(string_agg(format(pattern, name, number, format_type(type, modifier)), ', ' ORDER BY number), '')
  FROM coldtier.attributes(parent) WHERE NOT is_dropped AND coalesce(number = ANY (among), true)
$$;

CREATE OR REPLACE FUNCTION coldtier.columns_but(parent oid, left_out int2[]) RETURNS int2[] LANGUAGE sql STABLE AS $$
  SELECT ARRAY(SELECT number FROM coldtier.attributes(parent) WHERE number <> ALL (left_out))
$$;
