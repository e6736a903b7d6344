//! A one-shot, a periodic timer, and one that is cancelled.

use std::time::Duration;

use actix::prelude::*;
use actix_chime::{Cancel, Fired, Schedule, Shutdown, Subscribe, TimerActor, Topic};

struct Printer;

impl Actor for Printer {
    type Context = Context<Self>;
}

impl Handler<Fired<&'static str>> for Printer {
    type Result = ();

    fn handle(&mut self, fired: Fired<&'static str>, _: &mut Context<Self>) {
        println!("{} ({:?} late)", fired.payload(), fired.due().elapsed());
    }
}

#[actix::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let ms = Duration::from_millis;
    let timers = TimerActor::builder().start()?;
    let topic = Topic::new("demo");
    timers.send(Subscribe::new(&topic, Printer.start().recipient())).await??;

    timers.send(Schedule::after(ms(250)).to(&topic, "one-shot")).await??;
    timers.send(Schedule::every(ms(100)).limit(4).to(&topic, "periodic")).await??;

    let id = timers.send(Schedule::after(ms(450)).to(&topic, "never printed")).await??;
    println!("cancel: {:?}", timers.send(Cancel::new(id)).await?);

    timers.sleep(ms(500)).await;
    let stats = timers.send(Shutdown).await?;
    println!("{} fired, {} cancelled", stats.total().fired(), stats.total().cancelled());
    Ok(())
}
