//! Tails, trims, fences and read plans.

use nova_model::{Error, Fence, FencingToken, Plan, PlanRequest, Result, StreamRef, Tail, Trim};

use crate::v1::plan_response::Part;
use crate::{stream_fields, stream_ref, v1};

impl From<Tail> for v1::TailResponse {
    fn from(Tail { stream_id, tail, trim_point, timestamp }: Tail) -> Self {
        Self { tail, trim_point, timestamp, stream_id: stream_id.to_string() }
    }
}

impl TryFrom<v1::TailResponse> for Tail {
    type Error = Error;

    fn try_from(response: v1::TailResponse) -> Result<Self> {
        let v1::TailResponse { tail, trim_point, timestamp, stream_id } = response;
        Ok(Self { stream_id: stream_id.parse()?, tail, trim_point, timestamp })
    }
}

impl From<(StreamRef, Trim)> for v1::TrimRequest {
    fn from((stream, trim): (StreamRef, Trim)) -> Self {
        let (bucket, key, stream_id) = stream_fields(&stream);
        let fencing_token = trim.fencing_token.map(|token| token.to_string());
        Self { bucket, key, stream_id, seq_num: trim.seq_num, fencing_token }
    }
}

impl TryFrom<v1::TrimRequest> for (StreamRef, Trim) {
    type Error = Error;

    fn try_from(request: v1::TrimRequest) -> Result<Self> {
        let stream = stream_ref(&request.bucket, &request.key, &request.stream_id)?;
        let fencing_token = request.fencing_token.map(FencingToken::try_from).transpose()?;
        Ok((stream, Trim { seq_num: request.seq_num, fencing_token }))
    }
}

impl From<(StreamRef, Fence)> for v1::FenceRequest {
    fn from((stream, fence): (StreamRef, Fence)) -> Self {
        let (bucket, key, stream_id) = stream_fields(&stream);
        Self {
            bucket,
            key,
            stream_id,
            fencing_token: fence.fencing_token.to_string(),
            expected_token: fence.expected_token.map(|token| token.to_string()),
            match_seq_num: fence.match_seq_num,
        }
    }
}

impl TryFrom<v1::FenceRequest> for (StreamRef, Fence) {
    type Error = Error;

    fn try_from(request: v1::FenceRequest) -> Result<Self> {
        let fence = Fence {
            fencing_token: request.fencing_token.parse()?,
            expected_token: request.expected_token.map(FencingToken::try_from).transpose()?,
            match_seq_num: request.match_seq_num,
        };
        Ok((stream_ref(&request.bucket, &request.key, &request.stream_id)?, fence))
    }
}

impl From<(StreamRef, PlanRequest)> for v1::PlanRequest {
    fn from((stream, request): (StreamRef, PlanRequest)) -> Self {
        let (bucket, key, stream_id) = stream_fields(&stream);
        let PlanRequest { parts, seq_num, end_seq_num } = request;
        Self { bucket, key, stream_id, parts, seq_num, end_seq_num }
    }
}

impl TryFrom<v1::PlanRequest> for (StreamRef, PlanRequest) {
    type Error = Error;

    fn try_from(request: v1::PlanRequest) -> Result<Self> {
        let v1::PlanRequest { bucket, key, stream_id, parts, seq_num, end_seq_num } = request;
        Ok((stream_ref(&bucket, &key, &stream_id)?, PlanRequest { parts, seq_num, end_seq_num }))
    }
}

impl From<Plan> for v1::PlanResponse {
    fn from(plan: Plan) -> Self {
        let parts = plan.parts.iter().map(|p| Part { start_seq_num: p.start, end_seq_num: p.end });
        Self { parts: parts.collect(), stream_id: plan.stream_id.to_string() }
    }
}

impl TryFrom<v1::PlanResponse> for Plan {
    type Error = Error;

    fn try_from(response: v1::PlanResponse) -> Result<Self> {
        let parts = response.parts.iter().map(|part| part.start_seq_num..part.end_seq_num);
        Ok(Self { stream_id: response.stream_id.parse()?, parts: parts.collect() })
    }
}
