//! durare, with its default settings.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use ::durare::{
    DurableContext, DurableEngine, PostgresProvider, Result, WorkflowHandle, WorkflowOptions,
};
use futures::future::try_join_all;

use crate::flows::{DAY, DROWSY, Engine, HEARD, STEPS};

pub struct Durare(DurableEngine);

async fn count_up(context: DurableContext, mut number: usize) -> Result<usize> {
    for name in STEPS {
        number = context.step(name, move || async move { Ok(number + 1) }).await?;
    }
    Ok(number)
}

async fn listen(context: DurableContext, _: usize) -> Result<usize> {
    context.recv::<()>("go", DAY).await?;
    HEARD.notify_one();
    Ok(0)
}

async fn child(context: DurableContext, index: usize) -> Result<usize> {
    context.step("one", move || async move { Ok(index) }).await
}

async fn fan_out(context: DurableContext, children: usize) -> Result<usize> {
    let start =
        |index| context.start_workflow::<_, usize>("child", index, WorkflowOptions::default());
    let handles = try_join_all(Vec::from_iter((0..children).map(start))).await?;
    let results = Vec::from_iter(handles.iter().map(|handle| handle.result()));
    Ok(try_join_all(results).await?.into_iter().sum())
}

async fn doze(context: DurableContext, _: usize) -> Result<usize> {
    DROWSY.fetch_add(1, Relaxed);
    context.sleep(DAY).await.map(|()| 0)
}

impl Durare {
    pub async fn open(url: &str) -> Result<Self> {
        let mut engine =
            DurableEngine::new(Arc::new(PostgresProvider::connect(url).await?)).await?;
        engine.register("count_up", count_up);
        engine.register("listen", listen);
        engine.register("child", child);
        engine.register("fan_out", fan_out);
        engine.register("doze", doze);
        engine.launch().await?;
        Ok(Durare(engine))
    }

    async fn start(
        &self,
        name: &str,
        input: usize,
        options: WorkflowOptions,
    ) -> WorkflowHandle<usize> {
        self.0.start(name, input, options).await.unwrap()
    }
}

impl Engine for Durare {
    async fn count_up(&self, number: usize) -> usize {
        self.start("count_up", number, WorkflowOptions::default()).await.result().await.unwrap()
    }

    async fn listen(&self, key: &str) {
        self.start("listen", 0, WorkflowOptions::with_id(key)).await;
    }

    async fn signal(&self, key: &str) {
        self.0.send(key, (), "go").await.unwrap();
    }

    async fn fan_out(&self, children: usize) -> usize {
        self.start("fan_out", children, WorkflowOptions::default()).await.result().await.unwrap()
    }

    async fn doze(&self, number: usize) {
        self.start("doze", number, WorkflowOptions::default()).await;
    }
}
