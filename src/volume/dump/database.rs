//! Recognises databases by their images, to warn when their files are copied while they run.

use serde_json::Value;

use super::annotations::{DUMP_COMMAND, LOAD_COMMAND};
use crate::json;

struct Engine {
    name: &'static str,
    /// The last part of the image's repository. Exporters and operators have longer names.
    images: &'static [&'static str],
    /// These use the variables of the Docker Official Image.
    dump: &'static str,
    load: &'static str,
}

static ENGINES: [Engine; 4] = [
    Engine {
        name: "PostgreSQL",
        images: &["postgres", "postgresql", "postgresql-repmgr", "postgis", "pgvector", "timescaledb", "spilo"],
        dump: r#"pg_dump -Fc -Z0 -U "${POSTGRES_USER:-postgres}" -d "$POSTGRES_DB""#,
        load: r#"pg_restore -1 -c --if-exists -U "${POSTGRES_USER:-postgres}" -d "$POSTGRES_DB""#,
    },
    Engine {
        name: "MariaDB",
        images: &["mariadb", "mariadb-galera"],
        dump: r#"MYSQL_PWD=$MARIADB_ROOT_PASSWORD mariadb-dump -uroot --single-transaction -REB "$MARIADB_DATABASE""#,
        load: "MYSQL_PWD=$MARIADB_ROOT_PASSWORD mariadb -uroot",
    },
    Engine {
        name: "MySQL",
        images: &["mysql", "mysql-server", "percona", "percona-server", "percona-xtradb-cluster"],
        dump: r#"MYSQL_PWD=$MYSQL_ROOT_PASSWORD mysqldump -uroot --single-transaction -REB "$MYSQL_DATABASE""#,
        load: "MYSQL_PWD=$MYSQL_ROOT_PASSWORD mysql -uroot",
    },
    Engine {
        name: "MongoDB",
        images: &["mongo", "mongodb", "mongodb-community-server", "percona-server-mongodb"],
        dump: r#"mongodump --archive -u "$MONGO_INITDB_ROOT_USERNAME" -p "$MONGO_INITDB_ROOT_PASSWORD""#,
        load: r#"mongorestore --archive --drop -u "$MONGO_INITDB_ROOT_USERNAME" -p "$MONGO_INITDB_ROOT_PASSWORD""#,
    },
];

/// A container that runs a database.
pub(crate) struct Database {
    engine: &'static Engine,
    /// Set unless it is the pod's first.
    container: Option<String>,
    /// The volumes that it may write to.
    pub volumes: Vec<String>,
}

impl Database {
    /// A Job with such an image runs a client.
    pub fn of(pod: &Value) -> Option<Self> {
        let is_job = json::list(pod, "metadata/ownerReferences").iter().any(|owner| owner["kind"] == "Job");
        if is_job || pod["status"]["phase"] != "Running" {
            return None;
        }
        json::list(pod, "spec/containers").iter().enumerate().find_map(|(index, container)| {
            let engine = engine_of(json::text(container, "image"))?;
            let mounts = json::list(container, "volumeMounts").iter().filter(|mount| mount["readOnly"] != true);
            Some(Self {
                engine,
                container: (index > 0).then(|| json::text(container, "name").to_owned()),
                volumes: mounts.map(|mount| json::text(mount, "name").to_owned()).collect(),
            })
        })
    }

    /// It is short, to fit into a run's status.
    pub fn warning(&self, volume: &str) -> String {
        let Engine { name, dump, load, .. } = self.engine;
        let container = self.container.as_ref().map(|name| format!("; backup.ark.heptio.com/dump-container: {name}"));
        format!(
            "volume {volume} was copied while {name} ran, so its files may not be usable; to save a dump, annotate the \
             pod with {DUMP_COMMAND}: sh -c '{dump}'; {LOAD_COMMAND}: sh -c '{load}'{}",
            container.unwrap_or_default()
        )
    }
}

fn engine_of(image: &str) -> Option<&'static Engine> {
    let name = image.split('@').next()?.rsplit('/').next()?.split(':').next()?;
    // Red Hat's and Zalando's names end in a version.
    let name = name.trim_end_matches(|it: char| it.is_ascii_digit() || it == '-');
    ENGINES.iter().find(|engine| engine.images.contains(&name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn servers_are_told_from_their_tools() {
        for (image, expected) in [
            ("postgres", Some("PostgreSQL")),
            ("registry.example.com:5000/rhel9/postgresql-16:1@sha256:ab", Some("PostgreSQL")),
            ("docker.io/bitnami/mariadb:11.4", Some("MariaDB")),
            ("mysql@sha256:ab", Some("MySQL")),
            ("mongo:8", Some("MongoDB")),
            ("prometheuscommunity/postgres-exporter", None),
            ("mongo-express", None),
            ("mysql/shop:postgres", None),
        ] {
            assert_eq!(engine_of(image).map(|engine| engine.name), expected, "{image}");
        }
    }

    #[test]
    fn the_commands_in_the_warning_are_the_manuals_tested_ones() {
        let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/databases.md")).unwrap();
        for Engine { dump, load, .. } in &ENGINES[..2] {
            assert!([dump, load].iter().all(|script| page.contains(&format!("sh -c '{script}'"))), "{dump}");
        }
    }
}
