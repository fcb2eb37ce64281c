//! The `seawall` command and the recipes for other languages, against real servers.

mod doctor;
mod failures;
mod inspect;
mod invalidate;
mod recipes;
mod service;
mod steering;
mod tool;

use seawall_tests::PATIENCE;
