// Installs Postgres into .engines/, so that two suites that run side by side do not both begin to.
import { installPostgres } from "./postgres.ts";

if (!process.env.COLDTIER_POSTGRES_BIN) installPostgres();
