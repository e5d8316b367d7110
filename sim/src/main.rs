//! `cargo sim`: runs the real stars and SDK against simulated storage, networks and clocks.

use std::process::ExitCode;

#[cfg(madsim)]
mod simulator;

#[cfg(madsim)]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[cfg(madsim)]
fn main() -> ExitCode {
    // A seed's process is over too soon to gain from giving memory back.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, -1);
    simulator::main()
}

#[cfg(not(madsim))]
fn main() -> ExitCode {
    eprintln!(
        "error: the simulator was built without `--cfg madsim`. Run it as `cargo sim`, with \
         RUSTFLAGS and CARGO_ENCODED_RUSTFLAGS unset, since either overrides the alias's flags."
    );
    ExitCode::FAILURE
}
