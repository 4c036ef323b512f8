//! Making, listing and revoking tokens.
//!
//! A token is good unless it is revoked, whether or not it has a record. So those of 0.4.0 go on working, and so do
//! those whose records a restore has lost.

use std::{collections::BTreeMap, mem, time::Duration};

use heddle_protocol::{
    ADMIN, Time, TokenId,
    auth::Revoked,
    spec::check_name,
    wire::{
        CreateTokenReply, CreateTokenRequest, Revocations, RevokeReply, RevokeRequest, TokenInfo, TokenPage,
        User, claims,
    },
};

use super::{
    Core,
    admission::check_key,
    journal::Journal,
    pages::page,
    users::{name_of, require_admin},
};
use crate::{
    records::{RecordKey, TokenRecord},
    refusal::Refusal,
    scheduler::NodeId,
};

const TOKEN_LIMIT: usize = 10_000;
const NOTE_LIMIT: usize = 200;
const LONGEST_LIFE: Duration = Duration::from_hours(100 * 365 * 24);

pub struct Tokens {
    /// By id. None is revoked, though some may have expired.
    records: BTreeMap<u64, TokenRecord>,
    revoked: Revoked,
    /// Whether `revoked` has changed since the driver last took it.
    has_news: bool,
}

impl Tokens {
    pub fn restore(records: Vec<TokenRecord>, stored: Revocations) -> Self {
        let mut revoked = Revoked::default();
        revoked.merge(stored);
        Self { records: records.into_iter().map(|it| (it.info.id, it)).collect(), revoked, has_news: false }
    }

    /// Stores what is revoked, and drops the records of that and of what has expired by `wall`.
    fn settle(&mut self, wall: Time, journal: &mut Journal) {
        self.records.retain(|&id, record| {
            let has_ended = record.has_expired(wall) || self.revoked.has_client(&record.info.claims());
            if has_ended {
                self.revoked.add_token(id);
                journal.delete(RecordKey::Token(id));
            }
            !has_ended
        });
        journal.put(RecordKey::Revocations, &self.revoked.to_record());
        self.has_news = true;
    }
}

impl Core {
    /// A token for a user, who is given a number if they are new.
    pub fn create_token(
        &mut self,
        caller: &claims::Client,
        request: CreateTokenRequest,
        now: Time,
    ) -> Result<CreateTokenReply, Refusal> {
        self.now = now;
        require_admin(caller)?;
        check_request(&request)?;
        let (wall, role) = (self.wall(), request.role().or_usual_for(&request.user));
        let CreateTokenRequest { user: name, account, lifetime_ms, note, key, .. } = request;
        if self.tokens.records.values().any(|record| record.has_expired(wall)) {
            self.tokens.settle(wall, &mut self.journal);
        }
        let is_repeat = |it: &&TokenRecord| it.key == key && it.info.created_by == name_of(caller);
        if let Some(earlier) = self.tokens.records.values().find(is_repeat).filter(|_| !key.is_empty()) {
            let (was, user) = (&earlier.info, earlier.info.user.clone().unwrap_or_default());
            let life = was.expires_at.map(|at| Time(at).since(Time(was.created_at)));
            // Or a key that is used twice would give one user's token to another.
            if (user.name, user.account, was.role(), life)
                != (name, account, role, lifetime_ms.map(Duration::from_millis))
            {
                let why = "its key has already made a different one\nhint: use a new key".into();
                return Err(Refusal::Cannot { what: "make a token".into(), why });
            }
            return Ok(self.sign(was.clone()));
        }
        if self.tokens.records.len() >= TOKEN_LIMIT {
            let why =
                format!("there are {TOKEN_LIMIT}, which is the limit\nhint: `heddle token revoke` some");
            return Err(Refusal::Cannot { what: "make a token".into(), why });
        }
        let info = TokenInfo {
            id: self.next_token_id(),
            user: Some(User { number: self.number_user(&name), name, account }),
            role: role.into(),
            expires_at: lifetime_ms.map(|millis| (wall + Duration::from_millis(millis)).0),
            created_at: wall.0,
            created_by: name_of(caller).to_owned(),
            note,
        };
        let record = TokenRecord { info: info.clone(), key };
        self.journal.put(RecordKey::Token(info.id), &record);
        self.tokens.records.insert(info.id, record);
        Ok(self.sign(info))
    }

    /// Those that are still good: the caller's own or, for an admin, everyone's.
    pub fn list_tokens(&mut self, caller: &claims::Client, start: u64, now: Time) -> TokenPage {
        self.now = now;
        let (tokens, next) = page(self.tokens.records.range(start..), |(_, record)| {
            let is_shown =
                !record.has_expired(self.wall()) && (caller.admin || record.user() == name_of(caller));
            is_shown.then(|| record.info.clone())
        });
        TokenPage { tokens, next: next.map(|(&id, _)| id) }
    }

    /// Revokes all of it, or none. A node is only cut off: it may hold a lease, so it is lost when any silent one would be.
    pub fn revoke_credentials(
        &mut self,
        caller: &claims::Client,
        request: &RevokeRequest,
        now: Time,
    ) -> Result<RevokeReply, Refusal> {
        self.now = now;
        let nodes = self.check_revocation(caller, request)?;
        let wall = self.wall();
        let count_good = |tokens: &Tokens| tokens.records.values().filter(|it| !it.has_expired(wall)).count();
        let before = count_good(&self.tokens);
        request.tokens.iter().for_each(|&id| self.tokens.revoked.add_token(id));
        for user in &request.users {
            let next_id = self.next_token_id();
            self.tokens.revoked.add_user(user, next_id);
        }
        if request.join_file {
            let next_id = self.next_token_id();
            self.tokens.revoked.add_join_file(next_id);
        }
        for node in nodes {
            let info = &self.nodes[node.0].record.info;
            self.tokens.revoked.add_node(info.name.clone(), info.identity.clone());
            self.note_of_node(node, "node_revoked", &format!("is revoked by {}", name_of(caller)));
            self.disconnect_node(node);
        }
        self.tokens.settle(wall, &mut self.journal);
        Ok(RevokeReply { tokens: (before - count_good(&self.tokens)) as u32 })
    }

    /// Takes in what this resource manager knew to be revoked before its term. The records may be from a backup.
    pub fn recall_revocations(&mut self, known: Revocations) {
        let stored = self.tokens.revoked.clone();
        self.tokens.revoked.merge(known);
        if self.tokens.revoked != stored {
            self.tokens.settle(self.wall(), &mut self.journal);
        }
    }

    /// All that is revoked, if that has changed since the last call.
    pub fn take_revocations(&mut self) -> Option<Revocations> {
        mem::take(&mut self.tokens.has_news).then(|| self.tokens.revoked.to_record())
    }

    pub(super) fn check_node_not_revoked(&self, name: &str, identity: &[u8]) -> Result<(), Refusal> {
        if self.tokens.revoked.has_node(name, identity) { Err(Refusal::NodeRevoked) } else { Ok(()) }
    }

    /// Gives the nodes that it names.
    fn check_revocation(
        &self,
        caller: &claims::Client,
        request: &RevokeRequest,
    ) -> Result<Vec<NodeId>, Refusal> {
        let RevokeRequest { tokens, users, nodes, join_file } = request;
        // Whoever else is called `admin` must not be able to end admin.toml.
        let is_own = |user: &String| user == name_of(caller) && user != ADMIN;
        if *join_file || !nodes.is_empty() || !users.iter().all(is_own) {
            require_admin(caller)?;
        } else if tokens.is_empty() && users.is_empty() {
            return Err(Refusal::BadRequest { what: "a revocation", problem: "must name something".into() });
        }
        for &id in tokens {
            match self.tokens.records.get(&id) {
                Some(record) if record.user() != name_of(caller) => require_admin(caller)?,
                Some(_) => {}
                None if self.tokens.revoked.has_token(id) => {}
                // A restore has lost its record, so only an admin or its holder can say that it should go.
                None if (1..self.next_token_id()).contains(&id) && (caller.admin || id == caller.token) => {}
                None => return Err(Refusal::NoSuchToken(TokenId(id))),
            }
        }
        for user in users {
            check_user(user)?;
            // A slip of the pen must not pass for a revocation. But a restore may have lost the user.
            if user != ADMIN && !self.users.contains_key(user) && self.restoration.is_none() {
                return Err(Refusal::NoSuchUser(user.clone()));
            }
        }
        let (forgotten, known): (Vec<_>, Vec<_>) =
            nodes.iter().cloned().partition(|name| self.forgotten_nodes.contains_key(name));
        let forgotten = forgotten.iter().filter_map(|name| self.node_once_named(name));
        Ok(self.find_nodes(&known)?.into_iter().chain(forgotten).collect())
    }

    /// Every id that has been given has a record or is revoked, so no counter is stored.
    fn next_token_id(&self) -> u64 {
        let beyond_records = self.tokens.records.last_key_value().map_or(1, |(id, _)| id + 1);
        beyond_records.max(self.tokens.revoked.first_id_beyond()).max(self.first_free_token())
    }

    /// The same claims always give the same token, which is how a repeat is answered.
    fn sign(&self, info: TokenInfo) -> CreateTokenReply {
        CreateTokenReply {
            token: self.key.issue_token(claims::Holder::Client(info.claims())),
            info: Some(info),
        }
    }
}

fn check_user(name: &str) -> Result<(), Refusal> {
    check_name(name).map_err(|problem| Refusal::BadRequest { what: "a user's name", problem })
}

fn check_request(request: &CreateTokenRequest) -> Result<(), Refusal> {
    let bad = |what, problem| Refusal::BadRequest { what, problem };
    check_user(&request.user)?;
    if !request.account.is_empty() {
        check_name(&request.account).map_err(|problem| bad("an account's name", problem))?;
    }
    if request.note.len() > NOTE_LIMIT || request.note.contains(char::is_control) {
        return Err(bad("a token's note", format!("must be one line of at most {NOTE_LIMIT} bytes")));
    }
    if request.lifetime_ms.is_some_and(|millis| millis == 0 || Duration::from_millis(millis) > LONGEST_LIFE) {
        return Err(bad("a token's life", "must be from 1ms to 100 years, or never end".into()));
    }
    // A later release's role may be meant to allow less than any of ours.
    if request.role != i32::from(request.role()) {
        return Err(bad("the role", "is not one that this release knows".into()));
    }
    check_key(&request.key)
}
