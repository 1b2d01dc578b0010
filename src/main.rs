/// With tens of thousands of sockets coming and going, it is faster than the system's allocator
/// and leaves fewer holes.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    drainproof::main()
}
