//! The storage back ends, through the traits that a star uses.

mod cloud;
#[macro_use]
mod contract;
mod directory;
mod processes;

use nova_runtime_real::store::{self, StoreSpec};

use crate::contract::Subject;

mod memory_contract {
    use super::*;

    contract_tests!(Subject::new(store::open(&StoreSpec::Memory).unwrap(), ()));
}

mod directory_contract {
    use super::*;

    contract_tests!({
        let (stores, folder) = directory::temporary();
        Subject::new(stores, folder)
    });
}
