//! Copying the tables to a SQLite file, which is what a backup of either database is, and back.

use std::{path::Path, pin::pin};

use futures::TryStreamExt;
use rusqlite::types::Value;
use tokio_postgres::{
    binary_copy::BinaryCopyInWriter,
    types::{ToSql, Type},
};

use super::{Target, connection::Connection, counts::current_counts, migration, writes};
use crate::storage::{
    INTERNAL_GROUP,
    durable::{
        Failure,
        database::{FORMAT, new_history_after},
    },
    sqlite,
};

/// Each table's name in SQLite, its name in PostgreSQL after `kube_delegate_`, and its columns. The index is left
/// out, since each database checks its own in another way. It is filled in again from the rows.
const TABLES: [(&str, &str, &str); 8] = [
    (
        "changes",
        "changes",
        "revision, resource, key, previous, written, size, previous_size, schema, checksum, base, object, author",
    ),
    (
        "conformed",
        "conformed",
        "revision, schema, checksum, difference",
    ),
    (
        "counts",
        "counts",
        "resource, objects, bytes, revisions, squares",
    ),
    ("excerpts", "excerpts", "revision, shape, checksum, json"),
    ("gaps", "gaps", "jumped_from, jumped_to"),
    ("maintenance", "maintenance", "configuration, encrypted_to"),
    ("prepared", "prepared", "resource, shape"),
    (
        "revisions",
        "kept_revisions",
        "revision, resource, key, replaced_at, deleter, previous, written, author, checksum, is_difference, object",
    ),
];

/// What SQLite keeps in `head`.
const HEAD: &str = "history_from, indexed_to, swept, history_bytes, fields_version";

/// The kind and the quoted name of each of our tables and functions.
const PARTS: &str = r"
    SELECT 'TABLE ' || oid::regclass::text FROM pg_class
    WHERE relname LIKE 'kube\_delegate\_%' AND relkind = 'r' AND pg_table_is_visible(oid)
    UNION ALL SELECT 'FUNCTION ' || oid::regprocedure::text FROM pg_proc
    WHERE proname LIKE 'kube\_delegate\_%' AND pg_function_is_visible(oid)";

/// Fills an empty file with the database as it is at one moment. Replicas go on meanwhile.
pub(in crate::storage) async fn copy_to(target: &Target, path: &Path) -> Result<(), Failure> {
    let mut connection = Connection::open(target, None).await?;
    connection.pin().await?;
    let refusal = match migration::format_of(&connection).await? {
        FORMAT => None,
        0 => Some("it has no kube-delegate tables"),
        _ => Some(
            "it is in an older format: use pg_dump, or first start this version's server on it",
        ),
    };
    refusal.map_or(Ok(()), |why| Err(Failure::Other(why.into())))?;
    connection.run("SET enable_seqscan = on").await?;
    let file = sqlite::open_copy(path)?;
    file.execute_batch("BEGIN; DELETE FROM head; DELETE FROM maintenance")?;
    let tables = TABLES.map(|(here, there, columns)| match here {
        "counts" => (here, current_counts!().into(), columns),
        _ => (here, format!("kube_delegate_{there}"), columns),
    });
    for (here, there, columns) in tables.into_iter().chain([(
        "head",
        "kube_delegate_head, kube_delegate_progress".into(),
        HEAD,
    )]) {
        let insert = format!(
            "INSERT INTO {here} ({columns}) VALUES ({})",
            vec!["?"; columns.split(',').count()].join(", ")
        );
        let select = format!("SELECT {columns} FROM {there}");
        let mut rows = pin!(connection.client.query_raw(&select, [0; 0]).await?);
        while let Some(row) = rows.try_next().await? {
            let values = (0..row.len())
                .map(|column| for_sqlite(&row, column))
                .collect::<Result<Vec<_>, _>>()?;
            file.prepare_cached(&insert)?
                .execute(rusqlite::params_from_iter(values))?;
        }
    }
    Ok(file.execute_batch("COMMIT")?)
}

pub(in crate::storage) async fn note_backup(target: &Target) -> Result<(), Failure> {
    let connection = Connection::open(target, None).await?;
    connection.run("SET lock_timeout = '8s'; UPDATE kube_delegate_maintenance SET backed_up = extract(epoch FROM now())").await
}

/// Puts a backup, which it may migrate, in the place of the tables, in one transaction. If those had objects, it gives
/// the schema in which they are kept.
pub(in crate::storage) async fn replace_from(
    target: &Target,
    path: &Path,
) -> Result<Option<String>, Failure> {
    let mut file = sqlite::open_copy(path)?;
    let connection = Connection::open(target, None).await?;
    connection.run(migration::BEGIN).await?;
    connection
        .run("SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL lock_timeout = '60s'")
        .await?;
    const OWNER: &str = "SELECT relowner::regrole::text FROM pg_class WHERE oid = to_regclass('kube_delegate_head')";
    let owner: Option<String> = connection
        .query(OWNER, &[])
        .await?
        .first()
        .map(|row| row.try_get(0))
        .transpose()?;
    let aside = set_aside(&connection).await?;

    let head: (i64, i64, i64, i64, i64) =
        file.query_row(&format!("SELECT {HEAD} FROM head"), [], |row| {
            row.try_into()
        })?;
    migration::create_tables(&connection, head.0).await?;
    const PROGRESS: &str = "UPDATE kube_delegate_progress SET indexed_to = $1, swept = $2, history_bytes = $3, fields_version = $4";
    connection
        .query(PROGRESS, &[&head.1, &head.2, &head.3, &head.4])
        .await?;
    connection
        .run("DELETE FROM kube_delegate_maintenance")
        .await?;
    for table in TABLES {
        file = fill(&connection, file, table).await?;
    }
    connection
        .slow_run("SELECT kube_delegate_duplicate()")
        .await?;
    let last: Option<i64> =
        file.query_row("SELECT max(revision) FROM changes", [], |row| row.get(0))?;
    writes::start_new_history(
        &connection,
        new_history_after(last.unwrap_or(0).max(head.0).max(head.1) as u64),
    )
    .await?;
    if let Some(owner) = owner {
        // The server's role may not be the one that restores.
        for_each_part(&connection, |part| format!("ALTER {part} OWNER TO {owner}")).await?;
    }
    connection.slow_run("COMMIT").await?;
    Ok(aside)
}

async fn set_aside(connection: &Connection) -> Result<Option<String>, Failure> {
    let format = migration::format_of(connection).await?;
    if format == 0 {
        return Ok(None);
    }
    // Commits take this first too.
    connection.slow_run("LOCK kube_delegate_head").await?;
    const OBJECTS: &str = "SELECT FROM kube_delegate_changes WHERE resource NOT LIKE '%' || $1
        UNION ALL SELECT FROM kube_delegate_kept_revisions LIMIT 1";
    if format == FORMAT
        && connection
            .slow_query(OBJECTS, &[&INTERNAL_GROUP])
            .await?
            .is_empty()
    {
        for_each_part(connection, |part| format!("DROP {part}")).await?;
        return Ok(None);
    }
    let schema = jiff::Timestamp::now()
        .strftime("replaced_%Y%m%d_%H%M%S_%3f")
        .to_string();
    connection.run(&format!("CREATE SCHEMA {schema}")).await.map_err(|failure| {
        Failure::Other(format!("cannot make a schema in which to keep its objects ({failure}): grant CREATE on the database, or restore into an empty one"))
    })?;
    for_each_part(connection, |part| {
        format!("ALTER {part} SET SCHEMA {schema}")
    })
    .await?;
    Ok(Some(schema))
}

async fn for_each_part(
    connection: &Connection,
    statement: impl Fn(&str) -> String,
) -> Result<(), Failure> {
    for part in connection.query(PARTS, &[]).await? {
        connection.slow_run(&statement(part.try_get(0)?)).await?;
    }
    Ok(())
}

/// SQLite's calls block, so the file goes to another thread, and comes back.
async fn fill(
    connection: &Connection,
    file: rusqlite::Connection,
    (here, there, columns): (&str, &str, &str),
) -> Result<rusqlite::Connection, Failure> {
    let described = connection
        .client
        .prepare(&format!("SELECT {columns} FROM kube_delegate_{there}"))
        .await?;
    let types = Vec::from_iter(described.columns().iter().map(|it| it.type_().clone()));
    let sink = connection
        .client
        .copy_in(&format!(
            "COPY kube_delegate_{there} ({columns}) FROM STDIN BINARY"
        ))
        .await?;
    let mut writer = pin!(BinaryCopyInWriter::new(sink, &types));

    let (select, (sender, mut rows)) = (
        format!("SELECT {columns} FROM {here}"),
        tokio::sync::mpsc::channel(32),
    );
    let reading = tokio::task::spawn_blocking(move || {
        let read = |row: &rusqlite::Row<'_>| {
            types
                .iter()
                .enumerate()
                .map(|(column, r#type)| for_postgres(row, column, r#type))
                .collect()
        };
        for row in file.prepare(&select)?.query_map([], read)? {
            if sender.blocking_send(row?).is_err() {
                break;
            }
        }
        Ok::<_, Failure>(file)
    });
    while let Some::<Vec<Cell>>(row) = rows.recv().await {
        let cells = Vec::from_iter(row.iter().map(|cell| &**cell as &(dyn ToSql + Sync)));
        writer.as_mut().write(&cells).await?;
    }
    let file = reading
        .await
        .map_err(|panic| Failure::Other(panic.to_string()))??;
    writer.finish().await?;
    Ok(file)
}

type Cell = Box<dyn ToSql + Send + Sync>;

fn for_postgres(row: &rusqlite::Row<'_>, column: usize, r#type: &Type) -> rusqlite::Result<Cell> {
    Ok(match *r#type {
        Type::BOOL => Box::new(row.get::<_, Option<bool>>(column)?),
        Type::BYTEA => Box::new(row.get::<_, Option<Vec<u8>>>(column)?),
        Type::TEXT => Box::new(row.get::<_, Option<String>>(column)?),
        _ => Box::new(row.get::<_, Option<i64>>(column)?),
    })
}

fn for_sqlite(row: &tokio_postgres::Row, column: usize) -> Result<Value, tokio_postgres::Error> {
    Ok(match *row.columns()[column].type_() {
        Type::BOOL => row.try_get::<_, Option<bool>>(column)?.into(),
        Type::BYTEA => row.try_get::<_, Option<Vec<u8>>>(column)?.into(),
        Type::TEXT => row.try_get::<_, Option<String>>(column)?.into(),
        _ => row.try_get::<_, Option<i64>>(column)?.into(),
    })
}
