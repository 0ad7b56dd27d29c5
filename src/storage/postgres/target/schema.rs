//! Which schema of the `search_path` holds the storage's tables, or is to get them.
//!
//! The rules of the path: <https://www.postgresql.org/docs/current/ddl-schemas.html#DDL-SCHEMAS-PATH>

use super::connect::{Link, text};

/// Stands for the schema that has the user's name. It need not exist.
const OWN: &str = "$user";

const SCHEMAS: &str = "
    SELECT nspname, has_schema_privilege(oid, 'USAGE'), has_schema_privilege(oid, 'CREATE'),
        EXISTS (SELECT FROM pg_class WHERE relnamespace = pg_namespace.oid AND relname = 'kube_delegate_head')
    FROM pg_namespace";

struct Schema {
    name: String,
    may_use: bool,
    may_create: bool,
    has_tables: bool,
}

#[derive(Debug, PartialEq)]
struct Choice {
    schema: String,
    /// The schema that the path prefers, if the tables are in a later one.
    passed_over: Option<String>,
}

/// Chooses the schema, and logs which it is.
pub(super) async fn find(link: &mut Link) -> Result<String, String> {
    let session = link
        .row("SELECT current_setting('search_path'), current_user")
        .await?;
    let search_path = text(&session, 0);
    let schemas = link.ask(SCHEMAS).await?.into_iter().map(|row| Schema {
        name: text(&row, 0).to_owned(),
        may_use: text(&row, 1) == "t",
        may_create: text(&row, 2) == "t",
        has_tables: text(&row, 3) == "t",
    });
    let Choice {
        schema,
        passed_over,
    } = choose(search_path, text(&session, 1), &Vec::from_iter(schemas))?;
    match passed_over {
        None => tracing::info!(%schema, "keeping objects in this PostgreSQL schema"),
        Some(first) => tracing::warn!(
            %schema,
            "search_path begins with {first}, but the tables are in {schema}, so its objects are served, and shared \
             with every server that uses it; for a separate storage set search_path to {first} alone, and to keep \
             this one set it to {schema}"
        ),
    }
    Ok(schema)
}

/// Makes it the only schema in which this connection finds or creates a table.
pub(super) async fn enter(link: &mut Link, schema: &str) -> Result<(), String> {
    link.ask(&format!("SET search_path = {}", quoted(schema)))
        .await
        .map(drop)
}

/// Tables that exist win over the order of the path. New, empty ones would tell the cluster that every
/// object had been deleted.
fn choose(search_path: &str, user: &str, schemas: &[Schema]) -> Result<Choice, String> {
    let named = |name: &str| schemas.iter().find(|schema| schema.name == name);
    let has_own = named(user).is_some_and(|schema| schema.may_use || schema.has_tables);
    let mut path = entries(search_path);
    path.retain(|name| !name.is_empty() && !name.starts_with("pg_") && (name != OWN || has_own));
    let path: Vec<&str> = path
        .iter()
        .map(|name| if name == OWN { user } else { name.as_str() })
        .collect();

    let role = quoted(user);
    let Some(&first) = path.first() else {
        return Err(format!(
            "search_path names no schema that exists: run CREATE SCHEMA AUTHORIZATION {role}, or add \
             options=-csearch_path%3DNAME to the URL"
        ));
    };
    let holders: Vec<_> = path
        .iter()
        .filter_map(|name| named(name))
        .filter(|schema| schema.has_tables)
        .collect();
    if let Some(holder) = holders.iter().find(|schema| schema.may_use) {
        let passed_over = (holder.name != first).then(|| first.to_owned());
        return Ok(Choice {
            schema: holder.name.clone(),
            passed_over,
        });
    }
    if let Some(holder) = holders.first() {
        let name = quoted(&holder.name);
        return Err(format!(
            "its tables are in the schema {name}, which {role} may not use: run GRANT USAGE ON SCHEMA {name} TO {role}"
        ));
    }
    let name = quoted(first);
    match named(first) {
        Some(Schema {
            may_use: true,
            may_create: true,
            ..
        }) => Ok(Choice {
            schema: first.into(),
            passed_over: None,
        }),
        Some(_) => Err(format!(
            "{role} may not create tables in the schema {name}: as its owner, run \
             GRANT USAGE, CREATE ON SCHEMA {name} TO {role}"
        )),
        None => Err(format!(
            "the schema {name}, with which search_path begins, does not exist: run \
             CREATE SCHEMA {name} AUTHORIZATION {role}"
        )),
    }
}

/// The names in a `search_path`. One that is not quoted is in lower case.
fn entries(search_path: &str) -> Vec<String> {
    let mut names = Vec::new();
    let mut name = String::new();
    let mut in_quotes = false;
    let mut chars = search_path.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            '"' if in_quotes && chars.next_if_eq(&'"').is_some() => name.push('"'),
            '"' => in_quotes = !in_quotes,
            _ if in_quotes => name.push(c),
            ',' => names.push(std::mem::take(&mut name)),
            _ if c.is_ascii_whitespace() => {}
            _ => name.push(c.to_ascii_lowercase()),
        }
    }
    names.push(name);
    // PostgreSQL cuts a longer name short, both here and where the schema is created.
    for name in &mut names {
        name.truncate(name.floor_char_boundary(63));
    }
    names
}

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_quoted_names_are_read_back() {
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..500 {
            let mut name = || {
                (0..4)
                    .map(|_| random.choice(['a', 'B', '"', ',', ' ', 'é']).unwrap())
                    .collect()
            };
            let names: [String; 2] = [name(), name()];
            let path = format!("{}, Plain ,{}", quoted(&names[0]), quoted(&names[1]));
            assert_eq!(entries(&path), [&names[0], "plain", &names[1]]);
        }
    }

    #[test]
    fn tables_that_exist_are_never_hidden_by_new_ones() {
        let schema = |name: &str, may_use, has_tables| Schema {
            name: name.into(),
            may_use,
            may_create: true,
            has_tables,
        };
        let schemas = [
            schema("app", true, false),
            schema("public", true, true),
            schema("locked", false, true),
        ];
        let found = |passed_over: Option<&str>| {
            Ok(Choice {
                schema: "public".into(),
                passed_over: passed_over.map(String::from),
            })
        };
        assert_eq!(choose("\"$user\", public", "guest", &schemas), found(None));
        assert_eq!(
            choose("\"$user\", public", "app", &schemas),
            found(Some("app"))
        );
        assert_eq!(
            choose("missing,public", "app", &schemas),
            found(Some("missing"))
        );
        assert!(
            choose("locked,app", "app", &schemas)
                .unwrap_err()
                .contains("GRANT USAGE ON SCHEMA \"locked\"")
        );
        assert!(
            choose("missing,app", "app", &schemas)
                .unwrap_err()
                .contains("CREATE SCHEMA \"missing\"")
        );
        assert!(
            choose("\"\"", "app", &schemas)
                .unwrap_err()
                .contains("names no schema")
        );
    }
}
