//! Web pages to see and steer timers, pools and stored jobs, as one actix-web service.
//!
//! Start a [`Dashboard`] with a decision on [`Access`], and mount it under any path. It needs no
//! store. `docs/dashboard.md` describes the pages, their JSON, and what keeps them safe.
//!
//! ```
//! # actix::System::new().block_on(async {
//! use actix_chime::TimerActor;
//! use actix_chime::dashboard::{Access, Dashboard};
//! use actix_web::{App, test};
//!
//! let timers = TimerActor::builder().record_lateness(true).start()?;
//! let dashboard = Dashboard::builder(&timers, Access::loopback()).start()?;
//! let app = App::new().service(dashboard.at("/chime"));
//!
//! let request = test::TestRequest::get().uri(&dashboard.link("/chime/process"));
//! let request = request.peer_addr("127.0.0.1:50000".parse()?).insert_header(("host", "localhost:8080"));
//! assert_eq!(test::call_service(&test::init_service(app).await, request.to_request()).await.status(), 200);
//! # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
//! ```

mod access;
mod builder;
mod chart;
mod concern;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod confirmations;
mod guard;
mod overview;
mod process;
mod routes;
mod sampler;
mod state;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod stored;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod survey;
mod text;
mod token;
mod trend;
mod trial;
mod visit;

pub use access::{Access, Permit};
pub use builder::{Dashboard, DashboardBuilder};

#[cfg(all(doctest, feature = "sqlite", feature = "metrics"))]
#[doc = include_str!("../../docs/dashboard.md")]
struct DashboardManual;
