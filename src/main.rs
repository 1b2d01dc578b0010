/// With tens of thousands of sockets coming and going, it is faster than the system's allocator
/// and leaves fewer holes.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    resolve_names_without_plug_ins();
    drainproof::main()
}

/// A static glibc would load the host's resolver plug-ins, which may crash if built for another.
/// It is here because a release links only this crate with `crt-static`.
#[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
fn resolve_names_without_plug_ins() {
    use std::ffi::{c_char, c_int};
    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
    }
    // SAFETY: both strings end in NUL, and no other thread has started.
    unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
}
