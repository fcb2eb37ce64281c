//! One instance of a service, which `cargo xtask compat` builds against the released library and
//! against the current one. It may use only the released API and the released crate's dependencies.
//!
//! Its argument is a [`Setup`] in JSON. Each line of its input is a command, as a JSON array of
//! strings, and it answers each with one line of JSON. It ends with its input, or on any error.

use std::convert::Infallible;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::stream;
use seawall::{Client, Config, Delivery, Keyspace, Lookup};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader, stdin};
use tokio::sync::Notify;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[derive(Deserialize)]
struct Setup {
    /// Goes into every row that this instance loads or sets.
    name: String,
    /// Whether each entry has the tag `tag of KEY`.
    tagged: bool,
    /// A directory that stands for the origin, as `src/rolling.rs` describes.
    table: Option<PathBuf>,
    config: Config,
}

#[derive(Serialize, Deserialize)]
struct Row {
    key: String,
    author: String,
    /// A number, for the codecs to disagree about.
    length: usize,
}

#[derive(Clone)]
struct Service {
    name: String,
    client: Client,
    rows: Keyspace<String, Row>,
    slow_load: Arc<Gate>,
}

/// Holds the load of a key that begins with `slow`.
#[derive(Default)]
struct Gate {
    reached: Notify,
    opened: Notify,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let setup = std::env::args().nth(1).ok_or("the argument, a setup in JSON, is missing")?;
    let service = Service::start(serde_json::from_str(&setup)?).await?;
    let mut lines = BufReader::new(stdin()).lines();
    while let Some(line) = lines.next_line().await? {
        let (words, service): (Vec<String>, _) = (serde_json::from_str(&line)?, service.clone());
        // Spawning proves that the library's futures are `Send`.
        println!("{}", tokio::spawn(async move { service.obey(&words).await }).await??);
    }
    Ok(())
}

impl Service {
    async fn start(Setup { name, tagged, table, config }: Setup) -> Result<Self> {
        let client = tokio::spawn(Client::builder("shop").config(config).build()).await??;
        let slow_load = Arc::new(Gate::default());
        let (author, gate) = (name.clone(), Arc::clone(&slow_load));
        let mut rows = client.keyspace("row").loader(move |key: String| {
            let (row, gate) = (row(&key, &author), Arc::clone(&gate));
            let table = table.clone();
            async move {
                if let Some(table) = table {
                    return Ok(load_from(&table, &key).await);
                }
                if key.starts_with("slow") {
                    gate.reached.notify_one();
                    gate.opened.notified().await;
                }
                Ok::<_, Infallible>((!key.starts_with("absent")).then_some(row))
            }
        });
        if tagged {
            rows = rows.tags(|key, _| vec![format!("tag of {key}")]);
        }
        Ok(Self { name, rows: rows.build()?, client, slow_load })
    }

    async fn obey(&self, words: &[String]) -> Result<Value> {
        let Self { name, client, rows, slow_load } = self;
        let (command, arguments) = words.split_first().ok_or("the command is empty")?;
        Ok(match (command.as_str(), arguments) {
            ("lookup", [key]) => describe(key, &rows.lookup(key).await?)?,
            ("lookup_all", keys) => {
                let reads = Vec::from_iter(keys.iter().map(|key| rows.lookup(key)));
                let found = join_all(reads).await;
                let answers = keys.iter().zip(found).map(|(key, found)| describe(key, &found?));
                Value::Array(answers.collect::<Result<_>>()?)
            }
            ("begin_read", [key]) => {
                let (rows, key) = (rows.clone(), key.clone());
                tokio::spawn(async move { rows.get(&key).await });
                Value::Null
            }
            ("wait_for_load", []) => {
                slow_load.reached.notified().await;
                Value::Null
            }
            ("finish_load", []) => {
                slow_load.opened.notify_one();
                Value::Null
            }
            ("set", [key]) => confirmed(rows.set(key, row(key, name)).await?)?,
            ("invalidate", [key]) => confirmed(rows.invalidate(key).await?)?,
            ("invalidate_many", keys) => confirmed(rows.invalidate_many(keys).await?)?,
            ("invalidate_tag", [tag]) => confirmed(client.invalidate_tag(tag).await?)?,
            ("clear", []) => confirmed(rows.clear().await?)?,
            ("rebuild_bloom", keys) => {
                let keys = keys.iter().cloned().map(Ok::<_, Infallible>).collect::<Vec<_>>();
                json!(rows.rebuild_bloom(|| stream::iter(keys)).await?)
            }
            ("shutdown", []) => json!(client.shutdown().await.unconfirmed_writes),
            ("stats", []) => json!(rows.stats()),
            ("health", []) => json!(client.health()),
            _ => return Err(format!("unknown command {words:?}").into()),
        })
    }
}

fn row(key: &str, author: &str) -> Row {
    Row { key: key.into(), author: author.into(), length: key.len() }
}

/// The row's author is the length of the key's file. Each load adds a line to the file `loads`.
async fn load_from(table: &Path, key: &str) -> Option<Row> {
    let log = File::options().create(true).append(true).open(table.join("loads"));
    log.and_then(|mut log| log.write_all(format!("{key}\n").as_bytes())).expect("it is logged");
    let length = fs::metadata(table.join(key)).expect("every key has a file").len();
    // So that writes overtake loads.
    tokio::time::sleep(Duration::from_millis(2)).await;
    (length > 0).then(|| row(key, &length.to_string()))
}

fn describe(key: &str, found: &Lookup<Row>) -> Result<Value> {
    if found.value().is_some_and(|row| row.key != key || row.length != key.len()) {
        return Err(format!("the row of {key:?} is not as it was written").into());
    }
    let author = found.value().map(|row| &row.author);
    Ok(json!({ "source": format!("{:?}", found.source()), "author": author }))
}

fn confirmed(delivery: Delivery) -> Result<Value> {
    match delivery {
        Delivery::Confirmed => Ok(Value::Null),
        Delivery::Queued => Err("Redis did not confirm the write".into()),
    }
}
