//! From an outlook to an equal target: load what is likely new, prove the rest, repair what differs.

use super::load::Load;
use super::outlook::Outlook;
use super::prepare::Prepared;
use super::table::TableSync;
use crate::clickhouse::Reader;
use crate::error::Result;
use crate::model::area::{Area, Census};
use crate::model::state::Claim;
use crate::plan::changes::Advance;
use crate::plan::deep::Measure;
use crate::plan::scope::Scope;
use crate::plan::source::Storage;

/// A load, and the area whose differences are to be added to it.
struct Repair {
    load: Load,
    suspect: Area,
    /// The source's side of the comparison, if that has been read already.
    census: Option<Census>,
}

impl TableSync<'_> {
    pub(super) async fn catch_up(&mut self, reader: &Reader<'_>, prepared: &Prepared, outlook: Outlook) -> Result<()> {
        let Outlook { snapshot, advance: Advance { scope, rows, suspect, expects_repair }, defers_proof, .. } = outlook;
        let load = Load::new(&snapshot, scope.with(self.damaged.clone()), rows);
        if defers_proof {
            return self.load(reader, prepared, Load { owed: suspect, ..load }).await.map(drop);
        }
        let only_stages = self.lease.is_none();
        let mut next = if !suspect.is_empty() && (expects_repair || only_stages) {
            Some(Repair { load, suspect, census: None })
        } else {
            // Until its proof, a shared load may be wrong. So it never replaces rows that someone reads.
            let is_shared = self.existing.target.is_empty()
                && self.existing.history.is_empty()
                && !only_stages
                && self.table.shared_cluster(self.run.connections).is_some();
            let (load, suspect) = (Load { is_shared, ..load }, if is_shared { Area::everything() } else { suspect });
            self.advance(reader, prepared, load, suspect).await?.filter(|_| !only_stages)
        };
        // One pass, since on a live table the newest rows always differ. A second follows only when
        // the first also appended a part, and that merged away.
        while let Some(repair) = next {
            next = self.repair(reader, prepared, repair).await?.filter(|_| !only_stages);
        }
        Ok(())
    }

    /// Publishes a load, and has the same transaction test whether that was all.
    async fn advance(
        &mut self,
        reader: &Reader<'_>,
        prepared: &Prepared,
        mut load: Load,
        suspect: Area,
    ) -> Result<Option<Repair>> {
        let mut census = None;
        if !suspect.is_empty() && load.claim.is_none() {
            self.enter("proving", None);
            let counted = self.prover(reader).census(&load.snapshot, suspect.clone(), Measure::Hash).await?;
            load.claim = Some(Claim { area: suspect.clone(), fingerprint: counted.total() });
            census = Some(counted);
        }
        let next = Load::new(&load.snapshot, Scope::default(), 0);
        let load = Load { awaits_claim: !suspect.is_empty(), compared: suspect.clone(), ..load };
        let published = self.load(reader, prepared, load).await?;
        let unproved = if published.claim_held { Area::default() } else { suspect };
        let suspect = unproved.covering(&published.movement.missed);
        let census = census.filter(|census| census.area == suspect);
        Ok((!suspect.is_empty()).then_some(Repair {
            load: Load { owed: published.movement.owed, ..next },
            suspect,
            census,
        }))
    }

    async fn repair(
        &mut self,
        reader: &Reader<'_>,
        prepared: &Prepared,
        Repair { load, suspect, census }: Repair,
    ) -> Result<Option<Repair>> {
        self.enter("comparing", None);
        let prover = self.prover(reader);
        let source = match census {
            Some(census) => census,
            None => prover.census(&load.snapshot, suspect.clone(), Measure::Hash).await?,
        };
        let difference = prover.locate(&source, Measure::Hash).await?;
        let adding = |area: Area, rows: u64| Load {
            compared: suspect.clone(),
            owed: load.owed.clone(),
            is_repair: true,
            ..Load::new(&load.snapshot, load.scope.clone().with(area), load.rows + rows)
        };
        // A row without a key is found only by its values. If those change between the proof and the
        // export, it slips out of the narrowed area, and only the whole of it is safe.
        let is_narrowed = prepared.layout.key.is_none() && difference.area != suspect;
        // Where no cursor says that rows are only added, one that slips in would be a second copy.
        let is_restless = matches!(self.table.source.storage, Storage::View { .. }) && prepared.layout.cursor.is_none();
        let expected_rows = match (is_narrowed, is_restless && load.scope.is_empty() && !difference.may_have_more) {
            (true, true) => difference.rows..=difference.rows,
            (true, false) => difference.rows..=u64::MAX,
            (false, _) => 0..=u64::MAX,
        };
        let mut published =
            self.load(reader, prepared, Load { expected_rows, ..adding(difference.area, difference.rows) }).await?;
        if published.has_slipped {
            published = self.load(reader, prepared, adding(suspect.clone(), source.total().rows)).await?;
        }
        let next = Load {
            owed: load.owed.covering(&published.movement.owed),
            ..Load::new(&load.snapshot, Scope::default(), 0)
        };
        let missed = published.movement.missed;
        Ok((!missed.is_empty()).then_some(Repair { load: next, suspect: missed, census: None }))
    }
}
