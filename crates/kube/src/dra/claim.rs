//! Reads what the scheduler has allocated to a ResourceClaim, and which containers have it.

use gpuslice_ledger::grant::Portion;
use gpuslice_ledger::{Bytes, MAX_CARDS, Quota};
use serde_json::Value;

use super::api::{each, text};
use super::quantity;
use crate::node::{Cards, Holder, Lease, Offer, Origin, Part, Slot};
use crate::{DRIVER, Error, Result};

const MILLIONTHS_IN_A_PERCENT: u64 = 10_000;

pub struct Claim(pub Value);

/// A container names a request, and gets whichever of its alternatives, `request/alternative`, was chosen.
pub fn request_of(result: &Value) -> &str {
    text(&result["request"]).split('/').next().unwrap_or_default()
}

impl Claim {
    fn meta(&self, field: &str) -> &str {
        text(&self.0["metadata"][field])
    }

    /// Its devices that are ours.
    pub fn results(&self) -> impl Iterator<Item = &Value> {
        each(&self.0["status"]["allocation"]["devices"]["results"]).filter(|result| result["driver"] == DRIVER)
    }

    /// The names of the pods that may use it.
    pub fn pods(&self) -> impl Iterator<Item = &str> {
        each(&self.0["status"]["reservedFor"]).filter(|it| it["resource"] == "pods").map(|it| text(&it["name"]))
    }

    pub fn lease(&self, cards: &Cards) -> Result<Lease> {
        let (uid, name, mut slots) = (self.meta("uid"), self.meta("name"), Vec::<Slot>::new());
        for result in self.results() {
            let (request, offer) = (request_of(result), cards.named(text(&result["device"]))?);
            let refusal = |problem| Error::Refused(format!("the request {request:?} {problem}"));
            let part = Part::new(offer, self.portion(result, offer).map_err(refusal)?);
            match slots.iter_mut().find(|slot| slot.request == request) {
                Some(slot) if slot.parts.len() == MAX_CARDS => {
                    return Err(refusal(format!("is for more than {MAX_CARDS} cards; ask for fewer")));
                }
                Some(slot) => slot.parts.push(part),
                None => {
                    let slice = format!("{name:.60}-{uid:.8}-{}", slots.len());
                    slots.push(Slot { request: request.into(), slice, parts: vec![part], holders: Vec::new() });
                }
            }
        }
        let origin = Origin::Claim { namespace: self.meta("namespace").into(), name: name.into() };
        Ok(Lease { id: uid.into(), origin, slots })
    }

    fn portion(&self, result: &Value, offer: &Offer) -> std::result::Result<Portion, String> {
        if result["adminAccess"] == true {
            return Err("is for admin access, which has no limits to enforce; ask for memory instead".into());
        }
        // The scheduler has rounded it up to 1, though it may well mean 30%.
        if let Some(asked) = self.asked(result)["compute"].as_str().filter(|asked| quantity::parse(asked).is_none()) {
            return Err(format!("has a compute of {asked}; give a whole number of percent, like 30"));
        }
        let consumed = |name: &str, default| match result["consumedCapacity"][name].as_str() {
            Some(amount) => quantity::parse(amount).ok_or(format!("has a {name} of {amount:?}, which is no amount")),
            None => Ok(default),
        };
        let (bytes, percent) = (consumed("memory", offer.bytes)?, consumed("compute", 0)?);
        if bytes <= Quota::SMALLEST {
            return Err(format!(
                "has {} of memory, too little for a context; write it like 8Gi or 512Mi",
                Bytes(bytes)
            ));
        }
        Ok(Portion {
            bytes,
            millionths: percent.saturating_mul(MILLIONTHS_IN_A_PERCENT).try_into().unwrap_or(u32::MAX),
        })
    }

    /// The capacities as the user wrote them.
    fn asked(&self, result: &Value) -> &Value {
        let request = each(&self.0["spec"]["devices"]["requests"]).find(|it| it["name"] == request_of(result));
        let request = request.unwrap_or(&Value::Null);
        let alternative = text(&result["request"]).split_once('/').map(|(_, alternative)| alternative);
        let chosen = each(&request["firstAvailable"]).find(|it| it["name"].as_str() == alternative);
        &chosen.unwrap_or(&request["exactly"])["capacity"]["requests"]
    }

    /// The containers of `pod` that get `request`.
    pub fn holders(&self, pod: &Value, request: &str) -> Vec<Holder> {
        let (spec, status, name) = (&pod["spec"], &pod["status"], self.meta("name"));
        let entries = each(&spec["resourceClaims"]).chain(each(&status["resourceClaimStatuses"]));
        let aliases: Vec<_> = entries.filter(|it| it["resourceClaimName"] == name).map(|it| &it["name"]).collect();
        let is_this =
            |used: &Value| aliases.contains(&&used["name"]) && ["", request].contains(&text(&used["request"]));
        let holder = |container: &Value| Holder {
            namespace: self.meta("namespace").into(),
            pod: text(&pod["metadata"]["name"]).into(),
            container: text(&container["name"]).into(),
        };
        let containers = each(&spec["initContainers"]).chain(each(&spec["containers"]));
        containers.filter(|container| each(&container["resources"]["claims"]).any(is_this)).map(holder).collect()
    }
}
