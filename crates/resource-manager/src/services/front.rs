//! What a resource manager serves whether or not it leads. The other services are behind it, while it does.

use std::{convert::Infallible, path::PathBuf, sync::Arc};

use futures_util::StreamExt;
use heddle_protocol::{
    PROTOCOL, RELEASE,
    wire::{
        FollowRequest, ManagerStanding, YarnFront,
        managers_server::{Managers, ManagersServer},
        vitals_server::VitalsServer,
    },
};
use tokio::sync::watch;
use tonic::{Request, Response, Status, body::Body, service::Routes};
use tonic_health::{ServingStatus, server::HealthReporter};
use tower::{ServiceExt, service_fn};

use super::{Replies, Reply, monitoring::OwnVitals};

#[derive(Clone)]
pub struct Front {
    state: Arc<watch::Sender<State>>,
    health: HealthReporter,
}

struct State {
    standing: ManagerStanding,
    /// Those of the present term.
    services: Option<Routes>,
}

impl Front {
    /// It starts as a standby.
    pub async fn new(address: String, replicated: bool, health: HealthReporter) -> Self {
        let standing = ManagerStanding {
            addresses: vec![address.clone()],
            address,
            replicated,
            protocol: PROTOCOL,
            release: RELEASE.into(),
            ..ManagerStanding::default()
        };
        let front = Self { state: watch::Sender::new(State { standing, services: None }).into(), health };
        front.step_down().await;
        front
    }

    pub fn routes(&self, data_dir: PathBuf) -> Routes {
        let front = self.clone();
        let behind = service_fn(move |request| front.clone().pass_on(request));
        Routes::from(
            Routes::new(ManagersServer::new(self.clone()))
                .add_service(VitalsServer::new(OwnVitals { front: self.clone(), data_dir }))
                .into_axum_router()
                .fallback_service(behind),
        )
    }

    pub async fn lead(&self, epoch: u32, services: Routes) {
        self.state.send_modify(|State { standing, services: behind }| {
            (standing.leads, standing.epoch, *behind) = (true, epoch, Some(services.prepare()));
            (standing.leader, standing.trouble) = Default::default();
        });
        self.health.set_service_status("", ServingStatus::Serving).await;
    }

    pub async fn step_down(&self) {
        self.state.send_modify(|State { standing, services }| {
            (standing.leads, standing.epoch, *services) = Default::default();
        });
        self.health.set_service_status("", ServingStatus::NotServing).await;
    }

    /// Notes who leads instead, or why that is not known. True if it is news.
    pub fn stand_by(&self, leader: Result<String, String>) -> bool {
        self.amend(|standing| {
            (standing.leader, standing.trouble) =
                (leader.clone().unwrap_or_default(), leader.err().unwrap_or_default());
        })
    }

    pub fn standing(&self) -> ManagerStanding {
        self.state.borrow().standing.clone()
    }

    /// Whether the last election that it lost still stands, as far as it knows.
    pub fn knows_a_leader(&self) -> bool {
        !self.state.borrow().standing.leader.is_empty()
    }

    /// Its epoch, or why it does not lead.
    pub fn term(&self) -> Result<u32, String> {
        let standing = &self.state.borrow().standing;
        if standing.leads { Ok(standing.epoch) } else { Err(why_not(standing)) }
    }

    pub fn set_members(&self, addresses: Vec<String>, other_yarn_fronts: Vec<YarnFront>) {
        self.amend(|standing| {
            standing.addresses = addresses;
            if let Some(ours) = &mut standing.yarn {
                ours.others = other_yarn_fronts;
            }
        });
    }

    pub fn set_yarn(&self, front: Option<YarnFront>) {
        self.amend(|standing| standing.yarn = front);
    }

    /// Waits until its YARN front, with those of the others, is no longer this.
    pub async fn yarn_change(&self, from: &Option<YarnFront>) -> Option<YarnFront> {
        let _ = self.state.subscribe().wait_for(|state| state.standing.yarn != *from).await;
        self.standing().yarn
    }

    fn amend(&self, change: impl FnOnce(&mut ManagerStanding)) -> bool {
        self.state.send_if_modified(|State { standing, .. }| {
            let before = standing.clone();
            change(standing);
            *standing != before
        })
    }

    async fn pass_on<B>(self, request: http::Request<B>) -> Result<http::Response<Body>, Infallible>
    where
        Routes: tower::Service<http::Request<B>, Response = http::Response<Body>, Error = Infallible>,
    {
        let services = {
            let State { standing, services } = &*self.state.borrow();
            services.clone().ok_or_else(|| why_not(standing))
        };
        match services {
            Ok(services) => services.oneshot(request).await,
            Err(reason) => Ok(Status::unavailable(reason).into_http()),
        }
    }
}

fn why_not(ManagerStanding { leader, trouble, .. }: &ManagerStanding) -> String {
    match (&**leader, &**trouble) {
        ("", "") => "this resource manager does not lead".into(),
        (_, "") => format!("this resource manager is a standby, and the one at {leader} leads"),
        _ => format!("this resource manager cannot lead: {trouble}"),
    }
}

#[tonic::async_trait]
impl Managers for Front {
    type FollowStream = Replies<ManagerStanding>;

    async fn follow(&self, _: Request<FollowRequest>) -> Reply<Self::FollowStream> {
        let mut state = self.state.subscribe();
        state.mark_changed();
        let standings = futures_util::stream::unfold(state, async |mut state| {
            state.changed().await.ok()?;
            let standing = state.borrow_and_update().standing.clone();
            Some((Ok(standing), state))
        });
        Ok(Response::new(standings.boxed()))
    }
}
