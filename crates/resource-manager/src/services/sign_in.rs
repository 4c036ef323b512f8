//! The tickets with which `heddle ui` signs a browser in.

use std::{collections::VecDeque, time::Duration};

use heddle_protocol::{
    token::Key,
    wire::{
        IssueTicketRequest, IssuedTicket, RedeemTicketRequest, RedeemedTicket,
        sign_in_server::{SignIn, SignInServer},
    },
};
use parking_lot::Mutex;
use ring::rand::{SystemRandom, generate};
use tokio::time::Instant;
use tonic::{Request, Response, Status};

use super::Reply;

const LIFE: Duration = Duration::from_secs(120);
/// Past these, a new ticket takes the place of the token's oldest, or of anyone's.
const MOST_PER_TOKEN: usize = 16;
const MOST: usize = 1024;

pub struct Tickets {
    key: Key,
    /// None if this resource manager serves no HTTP.
    url: Option<String>,
    unspent: Mutex<Unspent>,
}

/// Oldest first.
#[derive(Default)]
struct Unspent(VecDeque<Ticket>);

struct Ticket {
    text: String,
    token: String,
    expires_at: Instant,
}

pub fn sign_in(key: Key, url: Option<String>) -> SignInServer<Tickets> {
    SignInServer::new(Tickets { key, url, unspent: Mutex::default() })
}

#[tonic::async_trait]
impl SignIn for Tickets {
    async fn issue_ticket(&self, request: Request<IssueTicketRequest>) -> Reply<IssuedTicket> {
        let url = self.url.clone().ok_or_else(|| {
            Status::failed_precondition(
                "the resource manager serves no web UI\nhint: start heddle-rm with --http HOST:PORT, \
                 such as --http 127.0.0.1:7480; if `heddle up` started it, run `heddle down` and `heddle up`",
            )
        })?;
        let header = request.metadata().get("authorization").and_then(|value| value.to_str().ok());
        let token = header.and_then(|value| value.strip_prefix("Bearer ")).unwrap_or_default().to_owned();
        let serial =
            generate(&SystemRandom::new()).map_err(|_| Status::internal("there is no randomness"))?;
        let ticket = self.key.issue_ticket(serial.expose());
        self.unspent.lock().add(Ticket { text: ticket.clone(), token, expires_at: Instant::now() + LIFE });
        Ok(Response::new(IssuedTicket { ticket, url }))
    }

    async fn redeem_ticket(&self, request: Request<RedeemTicketRequest>) -> Reply<RedeemedTicket> {
        let token =
            self.unspent.lock().spend(&request.get_ref().ticket, Instant::now()).ok_or_else(|| {
                Status::unauthenticated(
                    "this link has been used, or has run out\nhint: run `heddle ui` again",
                )
            })?;
        Ok(Response::new(RedeemedTicket { token }))
    }
}

impl Unspent {
    fn add(&mut self, new: Ticket) {
        let places = || (0..self.0.len()).filter(|&place| self.0[place].token == new.token);
        let oldest_own = places().next().filter(|_| places().count() >= MOST_PER_TOKEN);
        if let Some(place) = oldest_own.or((self.0.len() >= MOST).then_some(0)) {
            self.0.remove(place);
        }
        self.0.push_back(new);
    }

    fn spend(&mut self, text: &str, now: Instant) -> Option<String> {
        self.0.retain(|ticket| ticket.expires_at > now);
        let place = self.0.iter().position(|ticket| ticket.text == text)?;
        self.0.remove(place).map(|ticket| ticket.token)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ticket_works_once_and_in_time_and_a_flood_displaces_only_its_own() {
        let (mut unspent, now) = (Unspent::default(), Instant::now());
        let mut add = |text: &str, token: &str| {
            unspent.add(Ticket { text: text.into(), token: token.into(), expires_at: now + LIFE });
        };
        add("early", "ann");
        add("late", "ann");
        (0..2 * MOST).for_each(|number| add(&number.to_string(), "bob"));
        assert_eq!(unspent.0.len(), 2 + MOST_PER_TOKEN);
        assert_eq!(unspent.spend("early", now).as_deref(), Some("ann"));
        assert_eq!(unspent.spend("early", now), None);
        assert_eq!(unspent.spend("late", now + LIFE), None);
    }
}
