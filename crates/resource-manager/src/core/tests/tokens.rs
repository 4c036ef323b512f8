//! The bounds on tokens, and what the audit log costs.

use super::*;
use crate::{core::tokens::Tokens, records::TokenRecord};

fn idle_world() -> World {
    World::running(nodes(["n1"]), job_of([main_role(1)])).0
}

#[test]
fn tokens_that_have_expired_make_room_and_their_ids_are_never_given_again() {
    let mut world = idle_world();
    let later = world.now + Duration::from_secs(1);
    let record = |id| {
        let info = TokenInfo { id, expires_at: (id > 1).then_some(later.0), ..TokenInfo::default() };
        TokenRecord { info, key: String::new() }
    };
    world.core.tokens = Tokens::restore((1..=10_000).map(record).collect(), Revocations::default());
    let request = || CreateTokenRequest { user: "ada".into(), ..Default::default() };
    let refusal = world.core.create_token(&admin(), request(), world.now).unwrap_err();
    assert!(refusal.to_string().contains("which is the limit"), "{refusal}");
    assert_eq!(world.core.create_token(&admin(), request(), later).unwrap().info.unwrap().id, 10_001);
    assert_eq!(world.core.list_tokens(&admin(), 0, later).tokens.len(), 2);
    assert_eq!(world.core.take_revocations().unwrap().tokens, [revocations::Range { start: 2, end: 10_001 }]);
}

#[test]
fn one_who_is_called_admin_and_is_none_cannot_end_the_admins_file() {
    let mut world = idle_world();
    let request = RevokeRequest { users: vec!["admin".into()], ..Default::default() };
    let namesake = claims::Client { admin: false, ..admin() };
    assert!(matches!(world.core.revoke_credentials(&namesake, &request, world.now), Err(Refusal::NotAdmin)));
    assert!(world.core.take_revocations().is_none());
}

#[test]
fn an_audit_entry_causes_no_commit_of_its_own() {
    let mut world = idle_world();
    world.core.finish_turn(world.now);
    world.core.audit(AuditEntry::default(), world.now);
    assert!(world.core.finish_turn(world.now).batch.is_none());
}

#[test]
fn a_key_gives_the_same_token_again_only_for_the_same_request() {
    let mut world = World::with_nodes(nodes(["n1"]));
    let first = CreateTokenRequest {
        user: "ops".into(),
        key: "k".into(),
        lifetime_ms: Some(9),
        ..Default::default()
    };
    let mut create = |request| world.core.create_token(&admin(), request, world.now).map(|reply| reply.token);
    assert_eq!(create(first.clone()).unwrap(), create(first.clone()).unwrap());
    assert_refused(create(CreateTokenRequest { user: "bob".into(), ..first.clone() }), "a different one");
    assert_refused(create(CreateTokenRequest { lifetime_ms: None, ..first }), "a different one");
}
