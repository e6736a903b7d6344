//! DBOS's own Rust crate, with its default settings.

use std::sync::atomic::Ordering::Relaxed;

use ::dbos::{Config, DBOS, Result, StartOptions, WorkflowRef};
use futures::future::try_join_all;

use crate::flows::{DAY, DROWSY, Engine, HEARD, STEPS};

pub struct Dbos {
    dbos: DBOS,
    count_up: WorkflowRef<usize, usize>,
    listen: WorkflowRef<(), ()>,
    fan_out: WorkflowRef<usize, usize>,
    doze: WorkflowRef<(), ()>,
}

async fn count_up(mut number: usize) -> Result<usize> {
    for name in STEPS {
        number = ::dbos::step(name, move || async move { Ok(number + 1) }).await?;
    }
    Ok(number)
}

async fn listen((): ()) -> Result<()> {
    ::dbos::recv::<(), _>(Some("go"), DAY).await?;
    HEARD.notify_one();
    Ok(())
}

async fn child(index: usize) -> Result<usize> {
    ::dbos::step("one", move || async move { Ok(index) }).await
}

async fn fan_out(child: WorkflowRef<usize, usize>, children: usize) -> Result<usize> {
    let runs = Vec::from_iter((0..children).map(|index| child.run(index)));
    Ok(try_join_all(runs).await?.into_iter().sum())
}

async fn doze((): ()) -> Result<()> {
    DROWSY.fetch_add(1, Relaxed);
    ::dbos::sleep(DAY).await
}

impl Dbos {
    pub async fn open(url: &str) -> Result<Self> {
        let mut config = Config::new("bench", url);
        config.app_version = Some("1".into());
        let dbos = DBOS::new(config);
        let child = dbos.register_workflow("child", child)?;
        let engine = Dbos {
            count_up: dbos.register_workflow("count_up", count_up)?,
            listen: dbos.register_workflow("listen", listen)?,
            fan_out: dbos.register_workflow("fan_out", move |it| fan_out(child.clone(), it))?,
            doze: dbos.register_workflow("doze", doze)?,
            dbos,
        };
        engine.dbos.launch().await?;
        Ok(engine)
    }
}

impl Engine for Dbos {
    async fn count_up(&self, number: usize) -> usize {
        self.count_up.run(number).await.unwrap()
    }

    async fn listen(&self, key: &str) {
        let options = StartOptions { workflow_id: Some(key), ..StartOptions::default() };
        self.listen.start_with((), options).await.unwrap();
    }

    async fn signal(&self, key: &str) {
        let options = ::dbos::SendOptions { topic: Some("go"), ..Default::default() };
        self.dbos.send_with(key, &(), options).await.unwrap();
    }

    async fn fan_out(&self, children: usize) -> usize {
        self.fan_out.run(children).await.unwrap()
    }

    async fn doze(&self, _: usize) {
        self.doze.start(()).await.unwrap();
    }
}
