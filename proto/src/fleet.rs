//! The fleet's report.

use nova_model::{BudgetUse, ChainStatus, Error, Fleet, Result, StarStatus, StoreRequests};

use crate::v1;

impl From<Fleet> for v1::FleetResponse {
    fn from(Fleet { stars, chains }: Fleet) -> Self {
        Self {
            stars: stars.into_iter().map(Into::into).collect(),
            chains: chains.into_iter().map(Into::into).collect(),
        }
    }
}

impl TryFrom<v1::FleetResponse> for Fleet {
    type Error = Error;

    fn try_from(v1::FleetResponse { stars, chains }: v1::FleetResponse) -> Result<Self> {
        Ok(Self {
            stars: stars.into_iter().map(Into::into).collect(),
            chains: chains.into_iter().map(TryInto::try_into).collect::<Result<_>>()?,
        })
    }
}

impl From<StarStatus> for v1::StarStatus {
    fn from(StarStatus { id, address, zone, budgets, store_requests }: StarStatus) -> Self {
        let budget = |BudgetUse { name, used, limit }| v1::BudgetUse { name, used, limit };
        let budgets = budgets.into_iter().map(budget).collect();
        let StoreRequests { gets, puts, lists, deletes } = store_requests;
        let store_requests = Some(v1::StoreRequests { gets, puts, lists, deletes });
        Self { id, address, zone, budgets, store_requests }
    }
}

impl From<v1::StarStatus> for StarStatus {
    fn from(v1::StarStatus { id, address, zone, budgets, store_requests }: v1::StarStatus) -> Self {
        let budget = |v1::BudgetUse { name, used, limit }| BudgetUse { name, used, limit };
        let budgets = budgets.into_iter().map(budget).collect();
        let v1::StoreRequests { gets, puts, lists, deletes } = store_requests.unwrap_or_default();
        let store_requests = StoreRequests { gets, puts, lists, deletes };
        Self { id, address, zone, budgets, store_requests }
    }
}

impl From<ChainStatus> for v1::ChainStatus {
    fn from(chain: ChainStatus) -> Self {
        Self {
            id: chain.id,
            class: v1::Class::number_of(Some(chain.class)),
            epoch: chain.epoch,
            holder: chain.holder,
            serving: chain.serving,
            backlog_flights: chain.backlog_flights,
            backlog_bytes: chain.backlog_bytes,
            packs: chain.packs,
            pack_bytes: chain.pack_bytes,
        }
    }
}

impl TryFrom<v1::ChainStatus> for ChainStatus {
    type Error = Error;

    fn try_from(chain: v1::ChainStatus) -> Result<Self> {
        Ok(Self {
            id: chain.id,
            class: v1::Class::choice_of(chain.class)?.unwrap_or_default(),
            epoch: chain.epoch,
            holder: chain.holder,
            serving: chain.serving,
            backlog_flights: chain.backlog_flights,
            backlog_bytes: chain.backlog_bytes,
            packs: chain.packs,
            pack_bytes: chain.pack_bytes,
        })
    }
}
