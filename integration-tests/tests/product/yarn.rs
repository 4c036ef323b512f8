//! The YARN front, with `yarn-player` in the place of Hadoop's clients.

mod clients;
mod hosting;
mod launch;
mod masters;
mod proxy;
mod resources;
mod rest;
mod wire;
