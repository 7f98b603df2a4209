-- Errors, and the commands that they suggest.

-- `kind` is failed, usage or check, as in the CLI's exit codes.
CREATE OR REPLACE FUNCTION coldtier.fail(kind text, code text, cause text, next_step text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  RAISE EXCEPTION USING ERRCODE = 'CT000', MESSAGE = cause, DETAIL = kind || ' ' || code, HINT = next_step;
END $$;

-- The same for a problem that a plan can also hold as data. NULL is no problem.
CREATE OR REPLACE FUNCTION coldtier.fail_with(problem jsonb) RETURNS void LANGUAGE sql STRICT AS $$
  SELECT coldtier.fail(problem ->> 'kind', problem ->> 'code', problem ->> 'message', problem ->> 'hint')
$$;

CREATE OR REPLACE FUNCTION coldtier.shell_word(word text) RETURNS text LANGUAGE sql IMMUTABLE AS $$
  SELECT CASE WHEN word ~ '^[[:alnum:]_./:=-]+$' THEN word ELSE $q$'$q$ || replace(word, $q$'$q$, $q$'\''$q$) || $q$'$q$ END
$$;

-- A command in backticks. The mover puts its --target, --config and --profile in the setting coldtier.place.
CREATE OR REPLACE FUNCTION coldtier.command(verb text, table_name text, VARIADIC flags text[] DEFAULT '{}') RETURNS text
LANGUAGE sql STABLE AS $$
  SELECT '`' || concat_ws(' ', 'coldtier', verb,
    CASE WHEN table_name !~ '^-' THEN coldtier.shell_word(table_name) END,
    (SELECT string_agg(coldtier.shell_word(flag), ' ') FROM unnest(flags) AS flag),
    nullif(current_setting('coldtier.place', true), ''),
    CASE WHEN table_name ~ '^-' THEN '-- ' || coldtier.shell_word(table_name) END) || '`'
$$;

-- Asks again for the part of a request that lies in a chunk, with one more flag.
CREATE OR REPLACE FUNCTION coldtier.reheat_command(table_name text, chunk jsonb, flag text) RETURNS text
LANGUAGE sql STABLE AS $$
  SELECT coldtier.command('reheat', table_name, VARIADIC
    ARRAY['--from', chunk #>> '{asked,from}', '--to', chunk #>> '{asked,to}', '--keep', CASE
      WHEN keep % 86400 = 0 THEN keep / 86400 || 'd' WHEN keep % 3600 = 0 THEN keep / 3600 || 'h' ELSE keep || 's' END]
    || ARRAY(
      SELECT format('--match=%s=%s', key, wanted)
      FROM jsonb_each(chunk #> '{asked,match}'), jsonb_array_elements_text(value) AS wanted)
    || flag)
  FROM CAST(chunk -> 'keepSeconds' AS int8) AS keep
$$;

CREATE OR REPLACE FUNCTION coldtier.rename_advice(table_name text, was text, name text) RETURNS text
LANGUAGE sql STABLE AS $$
  SELECT format('If %I was renamed to %I, add renamed: {%s: %s} to the settings of %s, and run %s.',
    was, name, to_json(was), to_json(name), table_name, coldtier.command('deploy-views', table_name))
$$;

-- Its argument is the coldtier.place of the run that loaded the rows. Only an owner's reload gets past it.
CREATE OR REPLACE FUNCTION coldtier.refuse_write() RETURNS trigger LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  IF current_setting('coldtier.reloading', true) = TG_RELID::text
    AND pg_has_role((SELECT relowner FROM pg_class WHERE oid = TG_RELID), 'USAGE')
  THEN
    RETURN CASE TG_OP WHEN 'DELETE' THEN OLD ELSE NEW END;
  END IF;
  PERFORM set_config('coldtier.place', coalesce(TG_ARGV[0], ''), true);
  RAISE EXCEPTION USING
    ERRCODE = 'object_not_in_prerequisite_state',
    MESSAGE = format(
      'cannot %s rows in %I.%I: coldtier re-heated them from the archive, and they are read-only',
      lower(TG_OP), TG_TABLE_SCHEMA, TG_TABLE_NAME),
    DETAIL = 'A write would make LakeTS recompute its RollUps from the part of the data that is in Postgres.',
    HINT = format('Leave the re-heated range out of the statement%s.', (
      SELECT ', or remove it first with ' || coldtier.command(
        'evict', table_name, '--from', coldtier.iso(lower(bounds)), '--to', coldtier.iso(upper(bounds)))
      FROM coldtier.live_leases() WHERE relation = TG_RELID));
END $$;
