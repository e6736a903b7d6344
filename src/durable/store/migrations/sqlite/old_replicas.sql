-- The signs of life of earlier releases, just before migration 3. ?1 is the real time, by which
-- heartbeats go, and ?2 the store's. The first release had no heartbeat, and gave its leases no holder.
SELECT group_concat(sign, '; ') FROM (
    SELECT name || ', whose heartbeat lasts until ' || datetime(expires_at / 1000000, 'unixepoch') || ' UTC' AS sign
    FROM chime_replicas WHERE expires_at >= ?1
    UNION ALL
    SELECT 'a process that holds a job named ' || name || ' until '
        || datetime(max(json_extract(run.value, '$.lease.until')) / 1000000, 'unixepoch') || ' UTC'
    FROM chime_old_jobs, json_each(progress, '$.runs') AS run
    WHERE state IN ('running', 'cancelled') AND json_extract(run.value, '$.lease.by') IS NULL
        AND json_extract(run.value, '$.lease.until') > ?2
    GROUP BY name
    LIMIT 10)
