//! The resource managers that are known, and which of them takes the calls.

use std::{sync::Arc, time::Duration};

use super::{
    MOST_LEARNED,
    link::{Failure, Link},
    view::{Absence, Chosen, NoLeader, View},
};
use crate::{Backoff, OwnConnection, wire::ManagerStanding};

/// Between dials to a standby that is away. No longer than it takes to depose a leader that has gone silent.
const LONGEST_WAIT: Duration = Duration::from_secs(2);
/// How many times longer that is for an address that the cluster no longer lists.
const IF_UNLISTED: u32 = 15;

pub struct Roster {
    managers: Vec<Manager>,
    /// The address of one whose contact is open.
    chosen: Option<String>,
    pub is_replicated: bool,
}

struct Manager {
    address: String,
    /// The search began with it.
    is_given: bool,
    /// It is in the latest list that a resource manager sent.
    is_listed: bool,
    contact: Contact,
    backoff: Backoff,
}

pub enum Contact {
    Untried,
    Dialling,
    Open { link: Arc<Link>, _connection: OwnConnection, standing: Option<Arc<ManagerStanding>> },
    Failed(Failure),
}

impl Roster {
    pub fn new(given: &[String]) -> Self {
        let mut roster = Self { managers: Vec::new(), chosen: None, is_replicated: false };
        for address in given {
            if roster.get(address).is_none() {
                roster.managers.push(Manager { is_given: true, ..Manager::new(address) });
            }
        }
        roster
    }

    /// When there is no room, it takes the place of the oldest that is of no use.
    pub fn add(&mut self, address: &str) {
        if self.get(address).is_some() {
            return;
        }
        if self.managers.iter().filter(|manager| !manager.is_given).count() >= MOST_LEARNED {
            let is_useless =
                |it: &Manager| !it.is_given && !it.is_listed && matches!(it.contact, Contact::Failed(_));
            let Some(oldest) = self.managers.iter().position(is_useless) else { return };
            self.managers.remove(oldest);
        }
        self.managers.push(Manager::new(address));
    }

    pub fn addresses(&self, whose: impl Fn(&Contact) -> bool) -> Vec<String> {
        self.managers.iter().filter(|it| whose(&it.contact)).map(|it| it.address.clone()).collect()
    }

    /// Whether the one that goes by this address is already heard at another, such as a published port.
    pub fn is_heard_elsewhere(&self, address: &str) -> bool {
        self.managers.iter().filter_map(Manager::standing).any(|standing| standing.address == address)
    }

    pub fn has_only_one(&self) -> bool {
        self.managers.len() == 1 && !self.is_replicated
    }

    pub fn have_all_failed(&self) -> bool {
        self.managers.iter().all(|it| matches!(it.contact, Contact::Failed(_)))
    }

    pub fn is_chosen(&self, address: &str) -> bool {
        self.chosen.as_deref() == Some(address)
    }

    /// The link that calls go to, and what has been said on it.
    pub fn chosen(&self) -> Option<(&Arc<Link>, Option<&Arc<ManagerStanding>>)> {
        match &self.get(self.chosen.as_ref()?)?.contact {
            Contact::Open { link, standing, .. } => Some((link, standing.as_ref())),
            _ => None,
        }
    }

    /// Closes any connection that it had.
    pub fn set(&mut self, address: &str, contact: Contact) {
        if let Some(manager) = self.get_mut(address) {
            manager.contact = contact;
        }
        if self.is_chosen(address) {
            self.chosen = self.best().map(|best| best.address.clone());
        }
    }

    /// Takes one that has yet to say anything for the leader, if there is no other.
    pub fn presume(&mut self, address: &str) {
        self.chosen.get_or_insert_with(|| address.to_owned());
    }

    /// Notes how one stands. Gives the address of any that has lost the lead by it, and may still hold calls.
    pub fn hear(&mut self, address: &str, standing: ManagerStanding) -> Option<String> {
        let (leads, replicated) = (standing.leads, standing.replicated);
        if replicated {
            self.managers.iter_mut().for_each(|it| it.is_listed = standing.addresses.contains(&it.address));
            for listed in &standing.addresses {
                self.add(listed);
                self.get_mut(listed).into_iter().for_each(|manager| manager.is_listed = true);
            }
        }
        let manager = self.get_mut(address)?;
        let had_led = manager.epoch().is_some();
        if let Contact::Open { standing: last, .. } = &mut manager.contact {
            *last = Some(Arc::new(standing));
        }
        if replicated {
            manager.backoff.reset();
        }

        let present = self.chosen.as_ref().and_then(|chosen| self.get(chosen)?.epoch());
        // One resource manager may be known by two addresses, so a tie changes nothing.
        let better = self.best().filter(|best| best.epoch() > present).map(|best| best.address.clone());
        let deposed = if self.is_chosen(address) && !leads {
            // A standby that was only presumed to lead has refused its calls itself.
            std::mem::replace(&mut self.chosen, better).filter(|_| had_led)
        } else {
            better.and_then(|better| self.chosen.replace(better))
        };
        if self.chosen.is_none() || self.is_chosen(address) {
            self.is_replicated = replicated;
        }
        deposed
    }

    /// If the leader has no standbys, and so is not being listened to, it goes back to being presumed.
    pub fn doubt_the_lone_leader(&mut self) -> Option<(String, Arc<Link>)> {
        let address = self.chosen.clone()?;
        let Contact::Open { link, standing, .. } = &mut self.get_mut(&address)?.contact else { return None };
        standing.take_if(|standing| !standing.replicated)?;
        Some((address, link.clone()))
    }

    pub fn keep_only_the_chosen(&mut self) {
        let is_chosen = |manager: &Manager| self.chosen.as_ref() == Some(&manager.address);
        self.managers.retain(|manager| manager.is_given || is_chosen(manager));
        self.managers.iter_mut().filter(|it| !is_chosen(it)).for_each(|it| it.contact = Contact::Untried);
    }

    /// How long to leave one that has failed, if no call is waiting.
    pub fn next_wait(&mut self, address: &str) -> Duration {
        let Some(manager) = self.get_mut(address) else { return LONGEST_WAIT * IF_UNLISTED };
        manager.backoff.next_wait() * if manager.is_given || manager.is_listed { 1 } else { IF_UNLISTED }
    }

    pub fn show(&self, view: &mut View) {
        let chosen = self.chosen();
        view.chosen =
            chosen.map(|(link, standing)| Chosen { link: link.clone(), standing: standing.cloned() });
        view.addresses = self.addresses(|_| true);
        view.addresses.sort_by_key(|address| !self.is_chosen(address));
        view.is_replicated = self.is_replicated;
        view.all_have_failed = self.have_all_failed();
        view.is_dialling_the_only_one =
            matches!(&*self.managers, [Manager { contact: Contact::Dialling, .. }]);
        match chosen {
            Some((_, Some(standing))) => view.epoch = Some(standing.epoch),
            _ => view.why_none = self.why_none(),
        }
    }

    fn why_none(&self) -> NoLeader {
        let is_foreign =
            |it: &Manager| it.is_given && matches!(&it.contact, Contact::Failed(why) if why.is_foreign);
        let absence = if self.managers.iter().any(|manager| manager.standing().is_some()) {
            Absence::StandingBy
        } else if self.managers.iter().any(is_foreign) {
            Absence::Foreign
        } else {
            Absence::Unreachable
        };
        let details = match &*self.managers {
            [Manager { contact: Contact::Failed(failure), .. }] => failure.cause.clone(),
            managers => Vec::from_iter(managers.iter().map(Manager::describe)).join("; "),
        };
        NoLeader { absence, details }
    }

    /// Of those that say that they lead, the latest.
    fn best(&self) -> Option<&Manager> {
        self.managers.iter().filter(|manager| manager.epoch().is_some()).max_by_key(|manager| manager.epoch())
    }

    fn get(&self, address: &str) -> Option<&Manager> {
        self.managers.iter().find(|manager| manager.address == address)
    }

    fn get_mut(&mut self, address: &str) -> Option<&mut Manager> {
        self.managers.iter_mut().find(|manager| manager.address == address)
    }
}

impl Manager {
    fn new(address: &str) -> Self {
        let (address, backoff) = (address.to_owned(), Backoff::up_to(LONGEST_WAIT));
        Self { address, is_given: false, is_listed: false, contact: Contact::Untried, backoff }
    }

    fn standing(&self) -> Option<&ManagerStanding> {
        if let Contact::Open { standing, .. } = &self.contact { standing.as_deref() } else { None }
    }

    /// If it says that it leads.
    fn epoch(&self) -> Option<u32> {
        self.standing().filter(|standing| standing.leads).map(|standing| standing.epoch)
    }

    fn describe(&self) -> String {
        let address = &self.address;
        match (&self.contact, self.standing()) {
            (Contact::Failed(failure), _) => format!("{address}: {}", failure.cause),
            (_, None) => format!("{address} has not answered"),
            (_, Some(standing)) => match (standing.trouble.lines().next(), &*standing.leader) {
                (Some(trouble), _) => format!("{address} stands by: {trouble}"),
                (None, "") => format!("{address} stands by"),
                (None, leader) => format!("{address} stands by for {leader}"),
            },
        }
    }
}
