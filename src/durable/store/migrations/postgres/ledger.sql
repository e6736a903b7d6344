DO $$
BEGIN
    IF to_regnamespace('chime') IS NULL THEN
        CREATE SCHEMA chime;
    END IF;
    IF to_regclass('chime.migrations') IS NULL THEN
        CREATE TABLE chime.migrations (number integer PRIMARY KEY, applied_at timestamptz DEFAULT now());
        -- Formats 1 and 2 had no ledger, and are known by their tables.
        INSERT INTO chime.migrations (number, applied_at)
        SELECT number, NULL FROM (VALUES (1, 'chime.store_version'), (2, 'chime.history')) AS old (number, sign)
        WHERE to_regclass(sign) IS NOT NULL;
    END IF;
END
$$;
