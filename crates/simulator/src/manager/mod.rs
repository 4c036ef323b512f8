//! A resource manager's machine. One that is alone has a disk, and one of several has etcd.
//!
//! `driver` is around the core, for as long as the daemon leads, and `replica` decides how long that is.

mod driver;
mod replica;

use std::{collections::BTreeSet, time::Duration};

use heddle_protocol::token::Key;
use heddle_resource_manager::pure::{Core, Settings, Stored};
use heddle_store::Contents;
use tonic::Status;

pub use self::driver::Driver;
use self::replica::{News, Replica};
use crate::{
    clock::Clock,
    dice::SECOND,
    disk::Disk,
    env::{Env, Host, Input, Pid},
    network::{Address, Message, Socket},
};

pub fn cluster_key() -> Key {
    Key::new(b"the cluster's key")
}

pub struct ManagerHost {
    pub disk: Disk,
    pub daemon: Option<Manager>,
    index: usize,
    settings: Settings,
    clock: Clock,
    /// The last on its own disk.
    epoch: u32,
}

pub struct Manager {
    pub pid: Pid,
    /// Absent while it stands by.
    pub driver: Option<Driver>,
    settings: Settings,
    clock: Clock,
    replica: Option<Replica>,
    /// Who is told whether it leads.
    followers: BTreeSet<Socket>,
}

impl ManagerHost {
    pub fn new(env: &mut Env, index: usize, settings: Settings) -> Self {
        let clock = Clock::boot(env.now, &mut env.dice);
        Self { disk: Disk::default(), daemon: None, index, settings, clock, epoch: 0 }
    }

    pub fn start(&mut self, env: &mut Env) {
        let (pid, clock) = (env.spawn(Host::Manager(self.index)), self.clock.for_process(&mut env.dice));
        env.network.listen(Address::manager(self.index), pid);
        let replica = (env.managers > 1).then(|| Replica::start(env, pid, clock));
        let (settings, followers) = (self.settings, BTreeSet::new());
        let daemon = self.daemon.insert(Manager { pid, driver: None, settings, clock, replica, followers });
        if daemon.replica.is_none() {
            self.epoch += 1;
            daemon.lead(env, self.epoch, self.disk.contents.clone());
        }
    }

    pub fn kill(&mut self, env: &mut Env) {
        if let Some(daemon) = self.daemon.take() {
            self.disk.crash(env);
            env.bury(daemon.pid);
        }
    }

    pub fn handle(&mut self, env: &mut Env, pid: Pid, input: Input) {
        let Some(daemon) = self.daemon.as_mut().filter(|daemon| daemon.pid == pid) else { return };
        let news = match (input, &mut daemon.replica) {
            (Input::Alarm, _) => return daemon.take_turn(env, &mut self.disk),
            (Input::Terminate, _) => return daemon.hand_over(env),
            (Input::GiveUp, replica) => {
                replica.iter().for_each(|replica| replica.resign(env));
                return self.kill(env);
            }
            (Input::Synced, _) => Some(News::Committed(self.disk.on_synced(env, pid))),
            (Input::Tick, Some(replica)) => replica.tick(env),
            (Input::Message(socket, answer), Some(replica)) if replica.awaits(socket) => {
                replica.on_answer(env, socket, answer)
            }
            (input, _) => return daemon.serve(env, input),
        };
        news.into_iter().for_each(|news| daemon.heed(env, news));
    }
}

impl Manager {
    fn heed(&mut self, env: &mut Env, news: News) {
        match (news, &mut self.driver) {
            (News::Leading(epoch, contents), _) => self.lead(env, epoch, contents),
            (News::Deposed, _) => self.stand_by(env),
            (News::Committed(number), Some(driver)) => driver.on_committed(env, number),
            (News::Full, Some(driver)) => driver.on_store_failing(env),
            (News::Committed(_) | News::Full, None) => {}
        }
    }

    fn lead(&mut self, env: &mut Env, epoch: u32, contents: Contents) {
        env.note(format_args!("{:?} leads in epoch {epoch}", self.pid));
        env.stir();
        let stored = Stored::decode(contents).expect("it reads what was written");
        let core = Core::recover(stored, cluster_key(), epoch, self.settings, self.clock.read(env.now));
        self.driver = Some(Driver::start(env, self.pid, self.clock, epoch, core));
        self.followers.iter().for_each(|&follower| self.tell(env, follower));
    }

    fn stand_by(&mut self, env: &mut Env) {
        self.replica.iter_mut().for_each(|replica| replica.stand_by(env));
        if let Some(driver) = self.driver.take() {
            env.note(format_args!("{:?} stands by", self.pid));
            driver.end_streams(env);
            self.followers.iter().for_each(|&follower| self.tell(env, follower));
        }
    }

    fn tell(&self, env: &mut Env, follower: Socket) {
        env.send(follower, Message::Leads(self.driver.as_ref().map(|driver| driver.epoch)));
    }

    fn serve(&mut self, env: &mut Env, input: Input) {
        match (input, &mut self.driver) {
            (Input::Message(socket, Message::Follow), _) => {
                self.followers.insert(socket);
                self.tell(env, socket);
            }
            (Input::Message(socket, _), _) if self.followers.remove(&socket) => {}
            (input, Some(driver)) => driver.handle(env, input),
            (Input::Message(socket, _), None) => env.close(socket, Err(standing_by())),
            (_, None) => {}
        }
    }

    fn take_turn(&mut self, env: &mut Env, disk: &mut Disk) {
        let Some(driver) = &mut self.driver else { return };
        let effects = driver.finish_turn(env);
        if self.replica.as_ref().is_some_and(|replica| replica.is_overdue(env)) {
            return self.stand_by(env);
        }
        match (driver.carry_out(env, effects), &mut self.replica) {
            (Some((number, batch)), Some(replica)) => replica.write(env, number, batch),
            (Some((number, batch)), None) => disk.write(env, self.pid, number, batch),
            (None, _) => {}
        }
    }

    /// It extends no lease if it believes that a standby is alive, rightly or not.
    fn hand_over(&mut self, env: &mut Env) {
        let trusts_standby = self.replica.is_some() && env.dice.one_in(2);
        match &mut self.driver {
            Some(driver) if !trusts_standby => {
                driver.prepare_to_stop(env);
                env.post(self.pid, 5 * SECOND, Input::GiveUp);
            }
            _ => env.post(self.pid, Duration::ZERO, Input::GiveUp),
        }
    }
}

fn standing_by() -> Status {
    Status::unavailable("this resource manager stands by")
}
