//! `distlock`: `flock` for a fleet. The manual is `docs/command.md`.

#[cfg(not(unix))]
compile_error!("the distlock command needs Unix process groups and signals");

mod args;
mod doctor;
mod duration;
mod exit;
mod inspect;
mod output;
mod run;
mod server;
mod table;
mod text;

use clap::CommandFactory;

use self::args::{Action, Args};
use self::exit::{Exit, Failure};

fn main() {
    run::watchdog::serve_if_called();
    let args = Args::read();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    // The runtime is never dropped, since that would wait for a server that may be down.
    match runtime {
        Ok(runtime) => runtime.block_on(async { exit::with(perform(args).await) }),
        Err(error) => exit::with(Err(Failure::System("start", error))),
    }
}

async fn perform(Args { server, action }: Args) -> Result<Exit, Failure> {
    match action {
        Action::Run(run) => run::run(&server.settings()?, &run).await,
        Action::Info(info) => inspect::info(&server.settings()?, &info).await,
        Action::List(list) => inspect::list(&server.settings()?, &list).await,
        Action::Unlock(unlock) => inspect::unlock(&server.settings()?, &unlock).await,
        Action::Doctor => doctor::doctor(&server.settings()?).await,
        Action::Completions { shell } => {
            // The generator panics if a write fails, so it does not get the real output.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Args::command(), "distlock", &mut script);
            output::print(script).await?;
            Ok(Exit::SUCCESS)
        }
    }
}
