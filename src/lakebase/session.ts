import { pg } from "../sql/postgres.ts";
/**
 * Makes the text of every value the same, whatever the database's or the role's defaults. With `row_security` off, a
 * query fails where a policy would hide rows from it. A role's time limits are meant for its application, and are
 * lifted first; Postgres 16 lacks one of them.
 */
export const SESSION_SETTINGS = pg`
  SET statement_timeout = 0;
  SET idle_session_timeout = 0;
  SET idle_in_transaction_session_timeout = 0;
  SELECT set_config('transaction_timeout', '0', false) WHERE current_setting('transaction_timeout', true) IS NOT NULL;
  SET TimeZone = 'UTC';
  SET DateStyle = 'ISO, YMD';
  SET IntervalStyle = 'postgres';
  SET extra_float_digits = 1;
  SET bytea_output = 'hex';
  SET standard_conforming_strings = on;
  SET row_security = off`;

/** The OIDs of int8, date, timestamp, timestamptz, interval and numeric, which JavaScript's own types would round. */
export const TEXT_TYPES = [20, 1082, 1114, 1184, 1186, 1700];
