//! Runs scripts in Lua 5.1, with the parts of Redis's libraries that seawall uses.
//!
//! Lua 5.1 hashes strings with no seed, so `pairs` over string keys repeats from run to run.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use bytes::Bytes;
use mlua::{BString, Function, Lua, Table, Value, Variadic};

use super::Server;
use super::reply::{Outcome, Reply};

thread_local! {
    /// The servers of a thread share it, so each script is compiled once.
    static INTERPRETER: Interpreter = Interpreter::new().expect("Lua starts");
    static TAG_LOG_LENGTH: Cell<Option<u64>> = const { Cell::new(None) };
}

/// The text in the log's scripts that gives the least and the greatest length of its list of tags.
const TAG_LOG_LENGTHS: &str = "KEPT, MOST, FACTS = 65536, 500000";

/// The same for a keyspace's list of changes.
const KEY_LIST_LENGTH: &str = "MOST_KEYS, FACTS = 64, 250000";

/// Makes those lists keep only so many names, in the scripts that this thread has yet to compile.
pub(crate) fn shorten_tag_log(length: u64) {
    TAG_LOG_LENGTH.set(Some(length));
}

fn adapted(source: &[u8]) -> String {
    let source = String::from_utf8_lossy(source);
    // Redis reads a first line of flags itself.
    let source = source.strip_prefix("#!").map_or(source.to_string(), |rest| format!("--{rest}"));
    match TAG_LOG_LENGTH.get() {
        Some(length) => source
            .replace(TAG_LOG_LENGTHS, &format!("KEPT, MOST, FACTS = {length}, {length}"))
            .replace(KEY_LIST_LENGTH, &format!("MOST_KEYS, FACTS = 64, {length}")),
        None => source,
    }
}

struct Interpreter {
    lua: Lua,
    globals: Table,
    compiled: RefCell<BTreeMap<Bytes, Function>>,
}

/// Returns the script's digest.
pub(super) fn compile(source: &[u8]) -> Outcome<Bytes> {
    let digest = Bytes::from(sha1_hex(source));
    INTERPRETER.with(|Interpreter { lua, compiled, .. }| {
        if !compiled.borrow().contains_key(&digest) {
            let function = lua.load(adapted(source)).set_name("script").into_function();
            compiled.borrow_mut().insert(digest.clone(), function.map_err(error_text)?);
        }
        Ok(digest)
    })
}

/// Runs a script that has been compiled on this thread.
pub(super) fn run(server: &mut Server, digest: &Bytes, keys: &[Bytes], args: &[Bytes]) -> Outcome {
    INTERPRETER.with(|interpreter| {
        // A callback cannot borrow the server, so Lua owns it while the script runs.
        let swap = |server: &mut Server| std::mem::swap(server, &mut lent(&interpreter.lua));
        swap(server);
        let reply = interpreter.run(digest, keys, args);
        swap(server);
        reply.map_err(error_text)
    })
}

impl Interpreter {
    fn new() -> mlua::Result<Self> {
        let lua = Lua::new();
        lua.set_app_data(Server::default());
        let (globals, redis, packing) = (lua.globals(), lua.create_table()?, lua.create_table()?);
        let call_or_raise = |lua: &Lua, words| {
            to_lua(lua, call(lua, words).map_err(|text| mlua::Error::external(Refusal(text)))?)
        };
        let call_or_tell =
            |lua: &Lua, words| to_lua(lua, call(lua, words).unwrap_or_else(Reply::Error));
        redis.set("call", lua.create_function(call_or_raise)?)?;
        redis.set("pcall", lua.create_function(call_or_tell)?)?;
        redis.set("sha1hex", lua.create_function(|_, text: BString| Ok(sha1_hex(&text)))?)?;
        redis.set(
            "error_reply",
            lua.create_function(|lua, text| to_lua(lua, Reply::Error(text)))?,
        )?;
        packing.set("pack", lua.create_function(pack)?)?;
        packing.set("unpack", lua.create_function(unpack)?)?;
        globals.set("redis", redis)?;
        globals.set("struct", packing)?;
        Ok(Self { lua, globals, compiled: RefCell::default() })
    }

    fn run(&self, digest: &Bytes, keys: &[Bytes], args: &[Bytes]) -> mlua::Result<Reply> {
        for (name, words) in [("KEYS", keys), ("ARGV", args)] {
            let list = self.lua.create_table_with_capacity(words.len(), 0)?;
            words.iter().try_for_each(|word| list.raw_push(self.lua.create_string(word)?))?;
            self.globals.raw_set(name, list)?;
        }
        from_lua(self.compiled.borrow()[digest].call(())?)
    }
}

/// A command's error, on its way out of the script.
#[derive(Debug)]
struct Refusal(String);

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Refusal {}

fn error_text(error: mlua::Error) -> String {
    let refusal = error.chain().find_map(|cause| cause.downcast_ref::<Refusal>());
    refusal.map_or_else(|| format!("ERR {error}"), ToString::to_string)
}

fn lent(lua: &Lua) -> mlua::AppDataRefMut<'_, Server> {
    lua.app_data_mut().expect("it is set when Lua starts")
}

fn call(lua: &Lua, words: Variadic<Value>) -> Outcome {
    let word = |value: &Value| match value {
        Value::String(text) => Ok(Bytes::copy_from_slice(&text.as_bytes())),
        Value::Integer(number) => Ok(number.to_string().into()),
        Value::Number(number) => Ok(number.to_string().into()),
        _ => Err("ERR Lua redis lib command arguments must be strings or integers".to_owned()),
    };
    let words = words.iter().map(word).collect::<Outcome<Vec<Bytes>>>()?;
    let (name, args) = words.split_first().ok_or("ERR a call needs a command")?;
    lent(lua).call(name, args)
}

fn to_lua(lua: &Lua, reply: Reply) -> mlua::Result<Value> {
    let wrapped = |name, text: &[u8]| lua.create_table_from([(name, lua.create_string(text)?)]);
    Ok(match reply {
        Reply::Nil => Value::Boolean(false),
        Reply::Int(number) => Value::Number(number as f64),
        Reply::Bytes(bytes) => Value::String(lua.create_string(bytes)?),
        Reply::Status(text) => Value::Table(wrapped("ok", &text)?),
        Reply::Error(text) => Value::Table(wrapped("err", text.as_bytes())?),
        Reply::Array(items) => {
            let list = lua.create_table_with_capacity(items.len(), 0)?;
            items.into_iter().try_for_each(|item| list.raw_push(to_lua(lua, item)?))?;
            Value::Table(list)
        }
    })
}

fn from_lua(value: Value) -> mlua::Result<Reply> {
    Ok(match value {
        Value::Boolean(true) => Reply::Int(1),
        Value::Integer(number) => Reply::Int(number),
        Value::Number(number) => Reply::Int(number as i64),
        Value::String(text) => Reply::Bytes(Bytes::copy_from_slice(&text.as_bytes())),
        Value::Table(table) => {
            match (table.raw_get("err")?, table.raw_get::<Option<String>>("ok")?) {
                (Some(text), _) => Reply::Error(text),
                (_, Some(text)) => Reply::Status(text.into()),
                _ => {
                    let items = table.sequence_values().map(|item| from_lua(item?));
                    Reply::Array(items.collect::<mlua::Result<_>>()?)
                }
            }
        }
        _ => Reply::Nil,
    })
}

pub(super) fn sha1_hex(bytes: &[u8]) -> String {
    sha1_smol::Sha1::from(bytes).digest().to_string()
}

/// The size of a big-endian unsigned integer, the only format that the model's `struct` has.
fn width(format: &[u8]) -> mlua::Result<usize> {
    match format {
        [b'>', b'I', digit @ b'1'..=b'8'] => Ok(usize::from(digit - b'0')),
        _ => Err(mlua::Error::runtime("the model's struct has only the formats >I1 to >I8")),
    }
}

fn pack(_: &Lua, (format, number): (BString, f64)) -> mlua::Result<BString> {
    Ok((number as i64).to_be_bytes()[8 - width(&format)?..].into())
}

/// Returns the number, and the place after it. Places count from 1.
fn unpack(
    _: &Lua,
    (format, bytes, place): (BString, BString, Option<usize>),
) -> mlua::Result<(f64, usize)> {
    let (start, width) = (place.unwrap_or(1).saturating_sub(1), width(&format)?);
    let short = || mlua::Error::runtime("data string too short");
    let field = bytes.get(start..start + width).ok_or_else(short)?;
    let number = field.iter().fold(0, |number, byte| number << 8 | u64::from(*byte));
    Ok((number as f64, start + width + 1))
}
