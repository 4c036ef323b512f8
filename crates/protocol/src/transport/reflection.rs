//! gRPC's reflection, for tools such as grpcurl.

use std::{
    sync::{Arc, LazyLock},
    task::{Context, Poll},
};

use tonic::{server::NamedService, service::Routes};
use tonic_reflection::server::Builder;
use tower::{Service, ServiceExt, util::Oneshot};

use crate::wire;

const COMPILED_IN: &str = "the descriptors were compiled in";

/// Adds both versions.
pub fn add_to(routes: Routes) -> Routes {
    routes
        .add_service(OnDemand::new(|| builder().build_v1().expect(COMPILED_IN)))
        .add_service(OnDemand::new(|| builder().build_v1alpha().expect(COMPILED_IN)))
}

fn builder() -> Builder<'static> {
    Builder::configure()
        .register_encoded_file_descriptor_set(wire::DESCRIPTORS)
        .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
}

/// A service that is made at its first call. These take milliseconds and megabytes, and few daemons are ever asked.
#[derive(Clone)]
struct OnDemand<S>(Arc<LazyLock<S>>);

impl<S> OnDemand<S> {
    fn new(make: fn() -> S) -> Self {
        Self(LazyLock::new(make).into())
    }
}

impl<S: NamedService> NamedService for OnDemand<S> {
    const NAME: &str = S::NAME;
}

impl<S: Service<R> + Clone, R> Service<R> for OnDemand<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = Oneshot<S, R>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: R) -> Self::Future {
        S::clone(&self.0).oneshot(request)
    }
}
