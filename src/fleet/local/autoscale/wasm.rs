//! Runs an Extism plug-in, which is the form that an Agones Wasm policy takes, in an interpreter.
//!
//! The plug-in gets Extism's host functions, and as much of WASI as a language's runtime needs to
//! start: a clock, randomness, and output that goes nowhere. It has no files and no network.

use std::collections::BTreeMap;
use std::ops::Range;

use wasmi::{
    Caller, Config, Engine, Error, Extern, Instance, Linker, Module, Store, StoreLimits,
    StoreLimitsBuilder, Val, ValType,
};

use crate::capacity::scaling::agones::Failure;
use crate::manifest::agones::Wasm;

pub const MOST_BYTES: usize = 64 << 20;
/// For the plug-in's own memory, and again for what it has the host keep.
const MOST_MEMORY: usize = 256 << 20;
/// Roughly instructions for one call. A plug-in built by Go's own compiler starts in a tenth of it.
const FUEL: u64 = 500_000_000;
const EXTISM: &str = "extism:host/env";
const WASI: &str = "wasi_snapshot_preview1";
const BAD_DESCRIPTOR: u64 = 8;
const NOT_IMPLEMENTED: u64 = 52;

pub struct Plugin {
    store: Store<Host>,
    instance: Instance,
}

#[derive(Default)]
struct Host {
    limits: StoreLimits,
    config: BTreeMap<String, String>,
    variables: BTreeMap<Vec<u8>, Vec<u8>>,
    /// The blocks of one call, end to end. Offset 0 stands for none.
    memory: Vec<u8>,
    lengths: BTreeMap<u64, u64>,
    input: u64,
    output: Range<u64>,
    error: u64,
}

fn failed(error: Error) -> Failure {
    Failure::InvalidValue(format!("the Wasm module failed: {error}"))
}

impl Plugin {
    pub fn new(bytes: &[u8], policy: &Wasm) -> Result<Self, Failure> {
        let digest = ring::digest::digest(&ring::digest::SHA256, bytes);
        let digest: String = digest
            .as_ref()
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect();
        if policy
            .hash
            .as_ref()
            .is_some_and(|hash| !hash.is_empty() && *hash != digest)
        {
            return Err(Failure::HashMismatch(digest));
        }
        Self::instantiate(bytes, policy.config.clone()).map_err(failed)
    }

    fn instantiate(bytes: &[u8], config: BTreeMap<String, String>) -> Result<Self, Error> {
        let engine = Engine::new(Config::default().consume_fuel(true));
        let module = Module::new(&engine, bytes)?;
        let mut linker = Linker::new(&engine);
        linker.allow_shadowing(true);
        for import in module.imports() {
            let (from, name) = (import.module(), import.name());
            let Some(signature) = import
                .ty()
                .func()
                .filter(|_| from == EXTISM || from == WASI)
            else {
                return Err(Error::new(format!(
                    "it imports {from}::{name}, which Agones does not provide"
                )));
            };
            let (is_wasi, function, gives) = (
                from == WASI,
                name.to_owned(),
                signature.results().first().copied(),
            );
            linker.func_new(
                from,
                name,
                signature.clone(),
                move |mut caller, given, results| {
                    let argument = |at| match given.get(at) {
                        Some(&Val::I32(value)) => u64::from(value as u32),
                        Some(&Val::I64(value)) => value as u64,
                        _ => 0,
                    };
                    let arguments = [0, 1, 2, 3].map(argument);
                    let result = match is_wasi {
                        true => wasi(&mut caller, &function, arguments)?,
                        false => caller
                            .data_mut()
                            .extism(&function, arguments[0], arguments[1])?,
                    };
                    match gives {
                        Some(ValType::I32) => results[0] = Val::I32(result as i32),
                        Some(ValType::I64) => results[0] = Val::I64(result as i64),
                        _ => {}
                    }
                    Ok(())
                },
            )?;
        }
        let limits = StoreLimitsBuilder::new()
            .memory_size(MOST_MEMORY)
            .table_elements(1 << 20)
            .build();
        let mut store = Store::new(
            &engine,
            Host {
                limits,
                config,
                memory: vec![0],
                ..Host::default()
            },
        );
        store.limiter(|host| &mut host.limits);
        store.set_fuel(FUEL)?;
        let instance = linker.instantiate_and_start(&mut store, &module)?;
        let starts = ["_initialize", "__wasm_call_ctors"];
        if let Some(start) = starts
            .iter()
            .find_map(|name| instance.get_func(&store, name))
        {
            start.call(&mut store, &[], &mut [])?;
        }
        Ok(Self { store, instance })
    }

    pub fn call(&mut self, function: &str, input: &[u8]) -> Result<Vec<u8>, Failure> {
        let mut call = || {
            let host = self.store.data_mut();
            host.memory.truncate(1);
            host.lengths.clear();
            (host.input, host.output, host.error) = (host.keep(input)?, 0..0, 0);
            self.store.set_fuel(FUEL)?;
            let export = self.instance.get_func(&self.store, function);
            let export =
                export.ok_or_else(|| Error::new(format!("it exports no function `{function}`")))?;
            let mut code = vec![Val::I32(0); export.ty(&self.store).results().len()];
            export.call(&mut self.store, &[], &mut code)?;
            let host = self.store.data_mut();
            let code = code.first().and_then(Val::i32).unwrap_or(0);
            if code != 0 || host.error != 0 {
                let said = host.block(host.error)?;
                let said = String::from_utf8_lossy(&said[..said.len().min(500)]);
                return Err(Error::new(format!("it returned {code}: {said}")));
            }
            Ok(span(
                &mut host.memory,
                host.output.start,
                host.output.end - host.output.start,
            )?
            .to_vec())
        };
        call().map_err(failed)
    }
}

fn span(memory: &mut [u8], from: u64, length: u64) -> Result<&mut [u8], Error> {
    let range = from as usize..from.saturating_add(length) as usize;
    memory
        .get_mut(range)
        .ok_or_else(|| Error::new("it reached outside its memory"))
}

fn load(memory: &mut [u8], from: u64, length: u64) -> Result<u64, Error> {
    let bytes = span(memory, from, length)?.iter().rev();
    Ok(bytes.fold(0, |value, &byte| value << 8 | u64::from(byte)))
}

fn store(memory: &mut [u8], to: u64, length: u64, value: u64) -> Result<u64, Error> {
    span(memory, to, length)?.copy_from_slice(&value.to_le_bytes()[..length as usize]);
    Ok(0)
}

impl Host {
    fn allocate(&mut self, length: u64) -> Result<u64, Error> {
        let offset = self.memory.len();
        if length == 0 {
            return Ok(0);
        }
        if length > (MOST_MEMORY - offset) as u64 || self.lengths.len() >= 1 << 20 {
            return Err(Error::new("it asked for too much memory"));
        }
        self.memory.resize(offset + length as usize, 0);
        self.lengths.insert(offset as u64, length);
        Ok(offset as u64)
    }

    fn keep(&mut self, bytes: &[u8]) -> Result<u64, Error> {
        let offset = self.allocate(bytes.len() as u64)?;
        span(&mut self.memory, offset, bytes.len() as u64)?.copy_from_slice(bytes);
        Ok(offset)
    }

    fn length(&self, offset: u64) -> u64 {
        self.lengths.get(&offset).copied().unwrap_or(0)
    }

    fn block(&mut self, offset: u64) -> Result<Vec<u8>, Error> {
        let length = self.length(offset);
        Ok(span(&mut self.memory, offset, length)?.to_vec())
    }

    fn extism(&mut self, function: &str, first: u64, second: u64) -> Result<u64, Error> {
        let in_input = self.input.saturating_add(first);
        match function {
            "alloc" => return self.allocate(first),
            "length" | "length_unsafe" => return Ok(self.length(first)),
            "load_u8" => return load(&mut self.memory, first, 1),
            "load_u64" => return load(&mut self.memory, first, 8),
            "store_u8" => return store(&mut self.memory, first, 1, second),
            "store_u64" => return store(&mut self.memory, first, 8, second),
            "input_offset" => return Ok(self.input),
            "input_length" => return Ok(self.length(self.input)),
            "input_load_u8" => return load(&mut self.memory, in_input, 1),
            "input_load_u64" => return load(&mut self.memory, in_input, 8),
            "output_set" => self.output = first..first.saturating_add(second),
            "error_set" => self.error = first,
            "config_get" => {
                let key = self.block(first)?;
                let value = self.config.get(&*String::from_utf8_lossy(&key)).cloned();
                return self.keep(value.unwrap_or_default().as_bytes());
            }
            "var_get" => {
                let key = self.block(first)?;
                let value = self.variables.get(&key).cloned();
                return self.keep(&value.unwrap_or_default());
            }
            "var_set" => {
                let (key, value) = (self.block(first)?, self.block(second)?);
                self.variables.insert(key, value);
                // Extism's own default limit.
                if self
                    .variables
                    .iter()
                    .map(|(key, value)| key.len() + value.len())
                    .sum::<usize>()
                    > 1 << 20
                {
                    self.variables.clear();
                    return Err(Error::new("its variables outgrew 1 MiB"));
                }
            }
            // Logging is off.
            "get_log_level" => return Ok(i32::MAX as u64),
            "free" | "log_trace" | "log_debug" | "log_info" | "log_warn" | "log_error" => {}
            _ => {
                return Err(Error::new(format!(
                    "it called `{function}`, which Agones does not allow"
                )));
            }
        }
        Ok(0)
    }
}

/// Gives WASI's error number.
fn wasi(caller: &mut Caller<'_, Host>, function: &str, arguments: [u64; 4]) -> Result<u64, Error> {
    let memory = caller.get_export("memory").and_then(Extern::into_memory);
    let memory = memory
        .ok_or_else(|| Error::new("it exports no memory"))?
        .data_mut(caller);
    match (function, arguments) {
        ("args_sizes_get" | "environ_sizes_get", [count, bytes, ..]) => {
            store(memory, count, 4, 0).and(store(memory, bytes, 4, 0))
        }
        ("args_get" | "environ_get" | "sched_yield", _) => Ok(0),
        ("clock_time_get", [_, _, to, _]) => {
            store(memory, to, 8, jiff::Timestamp::now().as_nanosecond() as u64)
        }
        ("random_get", [to, length, ..]) => span(memory, to, length).map(rand::fill).map(|()| 0),
        ("fd_write", [_, pieces, count, written]) => {
            let lengths = (0..count.min(1024)).map(|piece| load(memory, pieces + piece * 8 + 4, 4));
            let total = lengths.sum::<Result<u64, Error>>()?;
            store(memory, written, 4, total)
        }
        ("poll_oneoff", [.., events]) => store(memory, events, 4, 0),
        ("proc_exit", [code, ..]) => Err(Error::new(format!("it exited with {code}"))),
        _ if function.starts_with("fd_") => Ok(BAD_DESCRIPTOR),
        _ => Ok(NOT_IMPLEMENTED),
    }
}
