-- Step: copying grants, and dropping the old table
-- Each role gets on the tables that the old release lacked what it had on the jobs, and on the functions what it has on enqueue.
DO $$
DECLARE
    item record;
BEGIN
    FOR item IN
        SELECT privilege_type, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS role
        FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner)))
        WHERE oid = 'chime.old_jobs'::regclass
    LOOP
        EXECUTE format('GRANT SELECT ON chime.migrations TO %s', item.role);
        EXECUTE format('GRANT %s ON chime.jobs, chime.definitions, chime.steps, chime.signals, chime.inbox,
            chime.refused_messages, chime.samples TO %s', item.privilege_type, item.role);
        IF (SELECT applied_at IS NOT NULL FROM chime.migrations WHERE number = 2) THEN
            EXECUTE format('GRANT %s ON chime.history, chime.replicas, chime.controls, chime.turns TO %s',
                item.privilege_type, item.role);
        END IF;
    END LOOP;
    FOR item IN
        SELECT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS role
        FROM pg_proc, aclexplode(coalesce(proacl, acldefault('f', proowner)))
        WHERE oid = 'chime.enqueue'::regproc
    LOOP
        EXECUTE format('GRANT EXECUTE ON FUNCTION chime.enqueue_in_group, chime.signal, chime.put TO %s', item.role);
    END LOOP;
END
$$;

DROP VIEW chime.old_rows;
DROP TABLE chime.old_jobs;
DROP FUNCTION chime.with_calendar, chime.narrow_progress, chime.time_of;
DROP FUNCTION IF EXISTS chime.store_job, chime.from_micros, chime.new_generation;
