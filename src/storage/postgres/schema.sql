-- Format 3, beside changes.sql. docs/storage-format.md says what the columns hold.
--
-- No commit rewrites a row. While any snapshot is open, as pg_dump's is, every reader would walk its old versions.

ALTER TABLE kube_delegate_changes ADD author text;
ALTER TABLE kube_delegate_counts ADD revisions bigint NOT NULL DEFAULT 0, ADD squares bigint NOT NULL DEFAULT 0;

CREATE INDEX kube_delegate_changes_of_copies ON kube_delegate_changes (resource, revision)
WHERE resource LIKE '%/deleted';

-- What a read finds in these two must agree with what it finds in the tables that they duplicate. See duplicates.rs.
CREATE TABLE kube_delegate_duplicate_entries (
    term bigint,
    key text COLLATE "C",
    until bigint,
    PRIMARY KEY (term, key)
);
CREATE INDEX kube_delegate_duplicate_entries_ended ON kube_delegate_duplicate_entries (until) WHERE until IS NOT NULL;

CREATE TABLE kube_delegate_duplicate_keys (
    revision bigint PRIMARY KEY,
    resource text COLLATE "C" NOT NULL,
    key text COLLATE "C" NOT NULL,
    previous bigint
);
CREATE INDEX kube_delegate_duplicate_keys_by_key ON kube_delegate_duplicate_keys (resource, key, (-revision));

CREATE TABLE kube_delegate_entries (
    term bigint,
    key text COLLATE "C",
    until bigint,
    PRIMARY KEY (term, key)
);
CREATE INDEX kube_delegate_entries_ended ON kube_delegate_entries (until) WHERE until IS NOT NULL;

CREATE TABLE kube_delegate_excerpts (
    revision bigint PRIMARY KEY,
    shape bigint NOT NULL,
    checksum bigint NOT NULL,
    json bytea NOT NULL
);

CREATE TABLE kube_delegate_fields (
    resource text,
    api_version text,
    path text,
    complete_from bigint,
    PRIMARY KEY (resource, api_version, path)
);

CREATE TABLE IF NOT EXISTS kube_delegate_gaps (jumped_from bigint NOT NULL, jumped_to bigint NOT NULL);

-- `writer` is the low 32 bits of the transaction that last wrote the row, which is also the row's xmin.
-- A restore copies the one and not the other. `server` tells of a failover.
CREATE TABLE kube_delegate_head (
    is_only boolean PRIMARY KEY CHECK (is_only),
    format bigint NOT NULL,
    history_from bigint NOT NULL,
    server text NOT NULL,
    writer bigint NOT NULL
);
INSERT INTO kube_delegate_head VALUES (true, 3, 1, '', txid_current() % 4294967296);

-- Named so that it sorts before kube_delegate_progress.
CREATE TABLE kube_delegate_kept_revisions (
    revision bigint PRIMARY KEY,
    resource text COLLATE "C" NOT NULL,
    key text COLLATE "C" NOT NULL,
    replaced_at bigint NOT NULL,
    deleter text,
    previous bigint NOT NULL,
    written bigint NOT NULL,
    author text,
    checksum bigint NOT NULL,
    is_difference boolean NOT NULL,
    object bytea NOT NULL
);

ALTER TABLE kube_delegate_kept_revisions ALTER object SET STORAGE EXTERNAL;
CREATE INDEX kube_delegate_kept_revisions_by_key ON kube_delegate_kept_revisions (resource, key, (-revision));
-- What is found through that index is checked through this one.
CREATE INDEX kube_delegate_kept_revisions_by_name ON kube_delegate_kept_revisions ((key || ' ' || resource), (-revision));
CREATE INDEX kube_delegate_kept_revisions_by_age ON kube_delegate_kept_revisions (resource, revision);

CREATE INDEX kube_delegate_changes_by_encryption_key ON kube_delegate_changes (substr(object, 1, 9))
WHERE substr(object, 1, 1) = '\x00';
CREATE INDEX kube_delegate_kept_revisions_by_encryption_key ON kube_delegate_kept_revisions (substr(object, 1, 9))
WHERE substr(object, 1, 1) = '\x00';

-- It has one row.
CREATE TABLE kube_delegate_maintenance (configuration bigint NOT NULL, encrypted_to bigint NOT NULL, disputed timestamptz, backed_up bigint);
INSERT INTO kube_delegate_maintenance VALUES (0, 0, NULL);

-- The revision is no key: if the last change vanishes, its number can be given out again.
CREATE TABLE kube_delegate_pending (
    revision bigint NOT NULL,
    resource text NOT NULL,
    key text NOT NULL,
    previous bigint,
    size bigint NOT NULL,
    previous_size bigint NOT NULL
);
CREATE INDEX kube_delegate_pending_by_revision ON kube_delegate_pending (revision);

CREATE TABLE kube_delegate_prepared (
    resource text PRIMARY KEY,
    shape bigint NOT NULL
);

-- It has one row. Each update raises `step`, so the index leads to the newest version first.
-- pg_dump fills tables in the order of their names, so this comes last, and is empty until the rest is whole.
CREATE TABLE kube_delegate_progress (
    step bigint PRIMARY KEY,
    indexed_to bigint NOT NULL,
    swept bigint NOT NULL,
    history_bytes bigint NOT NULL,
    entries bigint NOT NULL,
    fields_version bigint NOT NULL,
    checksum bigint GENERATED ALWAYS AS (indexed_to + swept) STORED
);
INSERT INTO kube_delegate_progress VALUES (1, 1, 1, 0, 0, 0);

-- One commit. The head's lock puts revisions in commit order. It is taken only when the whole request has
-- arrived, and the answer is tiny, so it is never held while waiting for a replica.
-- It gives NULL, and writes nothing, if the replica has to catch up first.
CREATE FUNCTION kube_delegate_append(
    known bigint, lowest bigint, new_history_from bigint, replica text,
    revisions bigint[], resources text[], keys text[], previous_revisions bigint[], sizes bigint[],
    previous_sizes bigint[], schemas bigint[], checksums bigint[], bases bigint[], bodies bytea[],
    excerpt_revisions bigint[], shapes bigint[], excerpt_checksums bigint[], excerpts bytea[],
    authors text[], replacing bigint[], replaced_checksums bigint[], are_differences boolean[], replaced bytea[],
    OUT old_head bigint, OUT shift bigint, OUT written_at bigint
) LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM kube_delegate_head FOR UPDATE;
    -- Only a statement that starts after the wait sees what the lock's last holder did.
    SELECT greatest((SELECT max(revision) FROM kube_delegate_changes), history_from, indexed_to) INTO old_head
    FROM kube_delegate_head AS head, (SELECT * FROM kube_delegate_progress ORDER BY step DESC LIMIT 1) AS progress
    WHERE format = 3 AND writer = head.xmin::text::bigint AND known >= greatest(history_from, swept);
    IF old_head < known THEN
        old_head := NULL;
    ELSIF old_head > known THEN
        PERFORM FROM unnest(resources, keys) AS wanted (resource, key), LATERAL (
            (SELECT FROM kube_delegate_changes
            WHERE resource = wanted.resource AND key = wanted.key AND -revision < -known ORDER BY -revision LIMIT 1)
            UNION ALL (SELECT FROM kube_delegate_duplicate_keys
            WHERE resource = wanted.resource AND key = wanted.key AND -revision < -known ORDER BY -revision LIMIT 1)
        ) AS later;
        -- Compaction takes no lock of ours, and may just have removed such a change.
        IF FOUND OR known < (SELECT swept FROM kube_delegate_progress ORDER BY step DESC LIMIT 1) THEN
            old_head := NULL;
        END IF;
    END IF;
    IF old_head IS NULL THEN
        RETURN;
    END IF;

    shift := greatest(old_head + 1, lowest, revisions[1]) - revisions[1];
    written_at := extract(epoch FROM clock_timestamp()) * 1000000;
    IF revisions[1] + shift > old_head + 1 THEN
        INSERT INTO kube_delegate_gaps VALUES (old_head, revisions[1] + shift);
    END IF;
    IF new_history_from IS NOT NULL THEN
        UPDATE kube_delegate_head SET history_from = new_history_from + shift, writer = txid_current() % 4294967296;
    END IF;

    WITH added AS (
        INSERT INTO kube_delegate_changes
        SELECT revision + shift, resource, key, CASE WHEN previous > known THEN previous + shift ELSE previous END,
            written_at, size, previous_size, schema, checksum + shift, base, object, author
        FROM unnest(revisions, resources, keys, previous_revisions, sizes, previous_sizes, schemas, checksums, bases, bodies, authors)
            AS given (revision, resource, key, previous, size, previous_size, schema, checksum, base, object, author)
        RETURNING revision, resource, key, previous, size, previous_size
    ), duplicated AS (
        INSERT INTO kube_delegate_duplicate_keys SELECT revision, resource, key, previous FROM added
    )
    INSERT INTO kube_delegate_pending SELECT * FROM added;
    IF cardinality(excerpts) > 0 THEN
        INSERT INTO kube_delegate_excerpts
        SELECT revision + shift, shape, checksum + shift, json
        FROM unnest(excerpt_revisions, shapes, excerpt_checksums, excerpts) AS given (revision, shape, checksum, json);
    END IF;
    IF cardinality(replaced) > 0 THEN
        INSERT INTO kube_delegate_kept_revisions
        SELECT later.revision, later.resource, later.key, written_at,
            CASE WHEN later.size = 0 THEN coalesce(later.author, '{}') END, later.previous,
            coalesce(earlier.written, written_at), earlier.author, given.checksum, is_difference, given.object
        FROM unnest(replacing, replaced_checksums, are_differences, replaced)
            AS given (revision, checksum, is_difference, object)
        CROSS JOIN LATERAL (SELECT * FROM kube_delegate_changes WHERE revision = given.revision + shift LIMIT 1) AS later
        LEFT JOIN LATERAL (SELECT * FROM kube_delegate_changes WHERE revision = later.previous LIMIT 1) AS earlier ON true;
    END IF;
    PERFORM pg_notify('kube_delegate', replica);
END
$$;

CREATE FUNCTION kube_delegate_require(agrees boolean) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF NOT agrees THEN
        RAISE index_corrupted USING MESSAGE = 'a table and its duplicate disagree';
    END IF;
END
$$;

-- It makes the duplicates agree with their tables. The row of progress is locked, so that nothing is indexed or compacted meanwhile.
CREATE FUNCTION kube_delegate_duplicate() RETURNS void LANGUAGE plpgsql SET enable_seqscan = on AS $$
BEGIN
    PERFORM FROM kube_delegate_progress FOR UPDATE;
    DELETE FROM kube_delegate_duplicate_keys WHERE revision IN (SELECT revision FROM (
        TABLE kube_delegate_duplicate_keys EXCEPT SELECT revision, resource, key, previous FROM kube_delegate_changes
    ) AS extra);
    INSERT INTO kube_delegate_duplicate_keys
    SELECT revision, resource, key, previous FROM kube_delegate_changes EXCEPT TABLE kube_delegate_duplicate_keys ORDER BY 1;
    DELETE FROM kube_delegate_duplicate_entries WHERE (term, key) IN (SELECT term, key FROM (
        TABLE kube_delegate_duplicate_entries EXCEPT TABLE kube_delegate_entries
    ) AS extra);
    INSERT INTO kube_delegate_duplicate_entries TABLE kube_delegate_entries EXCEPT TABLE kube_delegate_duplicate_entries;
END
$$;
SELECT kube_delegate_duplicate();

-- It builds again or drops all that leads to the rows, and leaves the head as an edit does.
CREATE FUNCTION kube_delegate_reindex() RETURNS void LANGUAGE plpgsql SET enable_seqscan = on SET enable_indexscan = off AS $$
BEGIN
    UPDATE kube_delegate_head SET writer = 0;
    LOCK kube_delegate_duplicate_keys, kube_delegate_duplicate_entries, kube_delegate_entries;
    BEGIN
        REINDEX TABLE kube_delegate_changes;
    EXCEPTION WHEN unique_violation THEN
        -- A damaged revision is another row's. The duplicates tell what it was.
        UPDATE kube_delegate_changes AS change SET revision = lost.revision
        FROM (TABLE kube_delegate_duplicate_keys EXCEPT SELECT revision, resource, key, previous FROM kube_delegate_changes) AS lost
        WHERE change.resource = lost.resource AND change.key = lost.key AND change.previous IS NOT DISTINCT FROM lost.previous
            AND NOT EXISTS (
                SELECT FROM kube_delegate_duplicate_keys
                WHERE revision = change.revision AND key = change.key AND previous IS NOT DISTINCT FROM change.previous
            );
        REINDEX TABLE kube_delegate_changes;
    END;
    REINDEX TABLE kube_delegate_kept_revisions;
    TRUNCATE kube_delegate_duplicate_keys, kube_delegate_duplicate_entries, kube_delegate_entries;
    UPDATE kube_delegate_progress SET step = step + 1, entries = 0 WHERE checksum = indexed_to + swept;
    UPDATE kube_delegate_fields SET complete_from = NULL;
END
$$;

-- A restore makes each index after it has filled the tables, so nothing is served from a part of the data.
CREATE FUNCTION kube_delegate_start_new_history(lowest bigint, new_server text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    old_head bigint;
    is_edited boolean;
BEGIN
    SELECT writer = 0 INTO is_edited FROM kube_delegate_head FOR UPDATE;
    SELECT greatest((SELECT max(revision) FROM kube_delegate_changes), history_from, indexed_to) INTO old_head
    FROM kube_delegate_head, kube_delegate_progress
    WHERE format = 3 AND (
        SELECT every(to_regclass('kube_delegate_' || name) IS NOT NULL) FROM unnest(ARRAY[
            'changes_pkey', 'changes_by_key', 'conformed_pkey', 'counts_pkey', 'duplicate_entries_pkey',
            'duplicate_keys_pkey', 'duplicate_keys_by_key', 'entries_pkey', 'excerpts_pkey', 'fields_pkey',
            'kept_revisions_pkey', 'pending_by_revision', 'prepared_pkey', 'progress_pkey'
        ]) AS name
    );
    IF old_head IS NOT NULL THEN
        IF is_edited THEN
            PERFORM kube_delegate_duplicate();
        END IF;
        lowest := greatest(old_head + 1, lowest);
        UPDATE kube_delegate_head SET history_from = lowest, server = new_server, writer = txid_current() % 4294967296;
        INSERT INTO kube_delegate_gaps VALUES (old_head, lowest);
    END IF;
END
$$;

-- After another program's edit, the head looks as it does after a restore. That program may have any search_path.
CREATE FUNCTION kube_delegate_note_edit() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('UPDATE %I.kube_delegate_head SET writer = 0', TG_TABLE_SCHEMA);
    EXECUTE format('UPDATE %I.kube_delegate_fields SET complete_from = NULL', TG_TABLE_SCHEMA);
    RETURN NULL;
END
$$;

-- These columns decide which row is an object.
CREATE TRIGGER note_edit AFTER INSERT OR DELETE OR TRUNCATE OR UPDATE OF revision, resource, key, previous, size, base
ON kube_delegate_changes
WHEN (current_setting('kube_delegate.is_server', true) IS DISTINCT FROM 'on') EXECUTE FUNCTION kube_delegate_note_edit();
CREATE TRIGGER note_edit AFTER INSERT OR DELETE OR TRUNCATE OR UPDATE ON kube_delegate_entries
WHEN (current_setting('kube_delegate.is_server', true) IS DISTINCT FROM 'on') EXECUTE FUNCTION kube_delegate_note_edit();
