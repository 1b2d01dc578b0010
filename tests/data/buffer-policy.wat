;; An Extism plug-in for an Agones Wasm policy. `scale` asks for allocatedReplicas plus the
;; config's buffer_size, and `spin` never returns.
(module
  (import "extism:host/env" "alloc" (func $alloc (param i64) (result i64)))
  (import "extism:host/env" "length" (func $length (param i64) (result i64)))
  (import "extism:host/env" "load_u8" (func $load (param i64) (result i32)))
  (import "extism:host/env" "store_u8" (func $store (param i64 i32)))
  (import "extism:host/env" "input_length" (func $input_length (result i64)))
  (import "extism:host/env" "input_load_u8" (func $input (param i64) (result i32)))
  (import "extism:host/env" "config_get" (func $config (param i64) (result i64)))
  (import "extism:host/env" "output_set" (func $output (param i64 i64)))
  (memory (export "memory") 1)
  (data (i32.const 0) "buffer_size")
  ;; The count is written backwards into the ten spaces, which end at 111.
  (data (i32.const 64) "{\"response\":{\"scale\":true,\"replicas\":          }}")

  ;; Copies some of our memory to the host's.
  (func $send (param $from i32) (param $bytes i32) (result i64)
    (local $block i64)
    (local.set $block (call $alloc (i64.extend_i32_u (local.get $bytes))))
    (loop $next
      (local.set $bytes (i32.sub (local.get $bytes) (i32.const 1)))
      (call $store
        (i64.add (local.get $block) (i64.extend_i32_u (local.get $bytes)))
        (i32.load8_u (i32.add (local.get $from) (local.get $bytes))))
      (br_if $next (local.get $bytes)))
    (local.get $block))

  ;; The decimal number at $at.
  (func $number (param $at i32) (result i32)
    (local $value i32) (local $digit i32)
    (loop $next
      (local.set $digit (i32.sub (i32.load8_u (local.get $at)) (i32.const 48)))
      (if (i32.lt_u (local.get $digit) (i32.const 10))
        (then
          (local.set $value (i32.add (i32.mul (local.get $value) (i32.const 10)) (local.get $digit)))
          (local.set $at (i32.add (local.get $at) (i32.const 1)))
          (br $next))))
    (local.get $value))

  (func (export "scale") (result i32)
    (local $block i64) (local $i i64) (local $at i32) (local $count i32)
    ;; The config's value goes to 512, and the input to 1024.
    (local.set $block (call $config (call $send (i32.const 0) (i32.const 11))))
    (loop $next
      (i32.store8 offset=512 (i32.wrap_i64 (local.get $i)) (call $load (i64.add (local.get $block) (local.get $i))))
      (local.set $i (i64.add (local.get $i) (i64.const 1)))
      (br_if $next (i64.lt_u (local.get $i) (call $length (local.get $block)))))
    (local.set $i (i64.const 0))
    (loop $next
      (i32.store8 offset=1024 (i32.wrap_i64 (local.get $i)) (call $input (local.get $i)))
      (local.set $i (i64.add (local.get $i) (i64.const 1)))
      (br_if $next (i64.lt_u (local.get $i) (call $input_length))))
    ;; Finds the eight bytes `atedRepl`, which come 14 before the number.
    (local.set $at (i32.const 1024))
    (loop $next
      (local.set $at (i32.add (local.get $at) (i32.const 1)))
      (br_if $next (i64.ne (i64.load (local.get $at)) (i64.const 0x6c70655264657461))))
    (local.set $count
      (i32.add (call $number (i32.add (local.get $at) (i32.const 14))) (call $number (i32.const 512))))
    (i64.store (i32.const 103) (i64.const 0x2020202020202020))
    (local.set $at (i32.const 111))
    (loop $next
      (local.set $at (i32.sub (local.get $at) (i32.const 1)))
      (i32.store8 (local.get $at) (i32.add (i32.const 48) (i32.rem_u (local.get $count) (i32.const 10))))
      (br_if $next (local.tee $count (i32.div_u (local.get $count) (i32.const 10)))))
    (call $output (call $send (i32.const 64) (i32.const 49)) (i64.const 49))
    (i32.const 0))

  (func (export "spin") (result i32)
    (loop $forever
      (memory.fill (i32.const 0) (i32.const 0) (i32.const 65536))
      (br $forever))
    (i32.const 0)))
