-- Format 1, without the indexes and functions that migration 3 replaces.

-- Step: creating the table of jobs
CREATE TABLE chime.store_version (
    version integer NOT NULL,
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row)
);
INSERT INTO chime.store_version (version) VALUES (1);

CREATE TABLE chime.jobs (
    name       text COLLATE "C" NOT NULL,
    key        text COLLATE "C" NOT NULL,
    state      text NOT NULL,
    priority   smallint NOT NULL,
    generation bigint NOT NULL,
    revision   bigint,
    next_at    timestamptz,
    wake_at    timestamptz,
    failed_at  timestamptz,
    forget_at  timestamptz,
    error      text,
    spec       text NOT NULL,
    progress   text,
    payload    json NOT NULL,
    PRIMARY KEY (name, key)
);

-- The one clock that every replica goes by.
CREATE FUNCTION chime.clock() RETURNS timestamptz
LANGUAGE sql VOLATILE AS 'SELECT pg_catalog.clock_timestamp()';
