//! `chime`: see and steer stored jobs from a terminal. It needs only the store, and runs no jobs.

mod arguments;
mod look;
mod next;
mod output;
mod steer;

use std::{error::Error, process::ExitCode};

use actix_chime::{
    TimerActor, Timers,
    dashboard::{Access, Dashboard},
    durable::{Jobs, Store, StoreError},
};
use actix_web::{App, HttpServer};
use clap::Parser;
use serde_json::json;

use arguments::{Arguments, Command, Serve};
use output::{Outcome, Output};

fn main() -> ExitCode {
    let Arguments { store, json, command } = Arguments::parse();
    let output = Output { is_json: json };
    match actix::System::new().block_on(run(store, command, output)) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::from(1),
        Err(error) => {
            output.fail(&error.to_string());
            ExitCode::from(2)
        }
    }
}

async fn run(store: Option<String>, command: Command, output: Output) -> Outcome {
    if let Command::Next(next) = &command {
        return next::print(next, output);
    }
    let store = store
        .filter(|it| !it.trim().is_empty())
        .ok_or("name the store with --store or CHIME_STORE")?;
    let timers = TimerActor::builder().start()?;
    let jobs =
        open(&timers, Store::from_location(&store), matches!(command, Command::Migrate)).await?;
    let outcome = match command {
        Command::Look(look) => look::run(&jobs, look, output).await,
        Command::Steer(steer) => steer::run(&jobs, steer, output).await,
        Command::Migrate => {
            output.say("The store is up to date.", &json!({ "is_up_to_date": true }))
        }
        Command::Serve(options) => serve(&timers, &jobs, options, output).await,
        Command::Next(_) => unreachable!("it needs no store"),
    };
    jobs.shutdown_now().await;
    outcome
}

async fn open(timers: &Timers, store: Store, may_migrate: bool) -> Result<Jobs, Box<dyn Error>> {
    let builder = Jobs::builder(timers, if may_migrate { store } else { store.existing() });
    builder.replica_name(look::own_name()).start().await.map_err(|error| match error {
        StoreError::NotMigrated(_) if !may_migrate => {
            format!("{error}. Check --store. To create or upgrade a store, run `chime migrate`")
                .into()
        }
        error => error.into(),
    })
}

async fn serve(timers: &Timers, jobs: &Jobs, options: Serve, output: Output) -> Outcome {
    let builder = Dashboard::builder(timers, Access::loopback()).jobs(jobs);
    let dashboard =
        if options.hide_payloads { builder.hide_payloads() } else { builder }.start()?;
    let pages = dashboard.clone();
    let server =
        HttpServer::new(move || App::new().service(pages.at("/"))).workers(1).shutdown_timeout(5);
    let server = server
        .bind(("127.0.0.1", options.port))
        .map_err(|why| format!("cannot listen on port {}: {why}", options.port))?;
    let link = dashboard.link(&format!("http://{}/", server.addrs()[0]));
    output.say(&link, &json!({ "link": link }))?;
    server.run().await?;
    Ok(true)
}
