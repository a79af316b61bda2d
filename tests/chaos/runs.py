"""Triggers that record claims, callbacks, exits and firings, in the same transactions."""

from django.db import connection

# A job's session may have another role and search path. Only a snooze delays a job for free.
CREATE_TRIGGERS = """
    CREATE FUNCTION record_run() RETURNS trigger LANGUAGE plpgsql
    SECURITY DEFINER SET search_path = public AS $$ BEGIN
        IF OLD.state = 'running' THEN
            UPDATE chaos_run SET ended_at = clock_timestamp(), has_failed = NEW.state = 'failed',
                was_handed_back = NEW.state IN ('ready', 'held') AND NEW.errors IS NOT DISTINCT FROM
                                  OLD.errors AND NEW.last_error = OLD.last_error,
                used_attempt = NEW.attempts > OLD.attempts,
                has_crashed = NEW.crashes > OLD.crashes AND NEW.interruption = '',
                snoozed_until = CASE WHEN NEW.state = 'scheduled' AND NEW.attempts = OLD.attempts
                                      AND NEW.free_retries <= OLD.free_retries
                                      AND NEW.crashes <= OLD.crashes THEN NEW.run_after END
            WHERE job_id = OLD.id AND ended_at IS NULL;
        END IF;
        IF NEW.state = 'running' THEN
            INSERT INTO chaos_run (
                job_id, group_id, name, queue, key, concurrency, rate, is_ordered,
                asked_at, claimed_at, expires_at, further_limits
            ) VALUES (
                NEW.id, NEW.group_id, NEW.name, NEW.queue, NEW.limit_key, NEW.limit_concurrency,
                NEW.limit_rate, NEW.limit_ordered IS TRUE, NEW.started_at, clock_timestamp(),
                NEW.expires_at, NEW.further_limits
            );
        END IF;
        RETURN NULL;
    END $$;
    CREATE TRIGGER record_change AFTER UPDATE ON jobgroups_job FOR EACH ROW
    WHEN (NEW.claim <> OLD.claim) EXECUTE FUNCTION record_run();
    CREATE TRIGGER record_success AFTER DELETE ON jobgroups_job FOR EACH ROW
    WHEN (OLD.state = 'running') EXECUTE FUNCTION record_run();

    CREATE FUNCTION record_callback() RETURNS trigger LANGUAGE plpgsql
    SECURITY DEFINER SET search_path = public AS $$ BEGIN
        INSERT INTO chaos_callback (group_id, job_id, member_of)
        VALUES (NEW.ended_group_id, NEW.id, NEW.group_id);
        RETURN NULL;
    END $$;
    CREATE TRIGGER record_callback AFTER INSERT ON jobgroups_job FOR EACH ROW
    WHEN (NEW.ended_group_id IS NOT NULL) EXECUTE FUNCTION record_callback();

    CREATE FUNCTION record_exit() RETURNS trigger LANGUAGE plpgsql
    SECURITY DEFINER SET search_path = public AS $$ BEGIN
        INSERT INTO chaos_exit (group_id, job_id, cause) VALUES (OLD.group_id, OLD.id, TG_ARGV[0]);
        IF TG_OP = 'UPDATE' THEN
            INSERT INTO chaos_deed (group_id, enqueued, discarded) VALUES (NEW.group_id, 1, 0);
        END IF;
        RETURN NULL;
    END $$;
    CREATE TRIGGER record_move AFTER UPDATE ON jobgroups_job FOR EACH ROW
    WHEN (OLD.state = 'failed' AND NEW.group_id <> OLD.group_id)
    EXECUTE FUNCTION record_exit('moved');
    CREATE TRIGGER record_discard AFTER DELETE ON jobgroups_job FOR EACH ROW
    WHEN (OLD.state = 'failed') EXECUTE FUNCTION record_exit('discarded');
    CREATE TRIGGER record_expiry AFTER DELETE ON jobgroups_job FOR EACH ROW
    WHEN (OLD.state <> 'running' AND OLD.expires_at <= clock_timestamp())
    EXECUTE FUNCTION record_exit('expired');

    CREATE FUNCTION record_firing() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO chaos_mark (kind, name, number, slot)
        VALUES ('firing', NEW.name, NEW.last_job_id, NEW.fired_until);
        RETURN NULL;
    END $$;
    CREATE TRIGGER record_firing AFTER UPDATE ON jobgroups_schedule FOR EACH ROW
    WHEN (NEW.last_job_id IS DISTINCT FROM OLD.last_job_id) EXECUTE FUNCTION record_firing();
    CREATE TRIGGER record_firing AFTER UPDATE ON jobgroups_stored_schedule FOR EACH ROW
    WHEN (NEW.last_job_id IS DISTINCT FROM OLD.last_job_id) EXECUTE FUNCTION record_firing()
"""


def prepare() -> None:
    with connection.cursor() as cursor:
        cursor.execute(CREATE_TRIGGERS)
