//! The YARN front, with `yarn-player` in the place of Hadoop's clients.

mod clients;
mod hosting;
mod launch;
mod masters;
mod resources;
mod wire;
mod proxy;
mod rest;
