//! Requests to `/embeddings`. Nothing is tried again: whoever asks has a fallback, and little time.

use http::{Request, header};
use http_body_util::{BodyExt, Limited};
use toolyard_wire::{Json, Object};

use crate::client::{Client, Error, Fault, refusal};

const LARGEST_REPLY: usize = 32 << 20;

/// The vector of one text, or why the endpoint would not take that text.
pub type Embedding = Result<Vec<f32>, Error>;

impl Client {
    /// One embedding for each text. An endpoint refuses a whole batch for one text that is too long, or for the
    /// batch's size, so then each text is sent alone.
    pub async fn embed(&self, texts: &[&str]) -> Result<Vec<Embedding>, Error> {
        match self.embed_at_once(texts).await? {
            Ok(vectors) => Ok(vectors.into_iter().map(Ok).collect()),
            Err(refused) if texts.len() == 1 => Ok(vec![Err(refused)]),
            Err(_) => {
                let mut each = Vec::new();
                for &text in texts {
                    each.push(self.embed_at_once(&[text]).await?.map(|vectors| vectors.concat()));
                }
                Ok(each)
            }
        }
    }

    /// The inner error is about the texts, and the outer one about the endpoint.
    async fn embed_at_once(&self, texts: &[&str]) -> Result<Result<Vec<Vec<f32>>, Error>, Error> {
        let exchange = async {
            let body = Object::new().with("model", self.name()).with("input", Json::of(texts));
            let request = Request::builder().header(header::ACCEPT, "application/json");
            let response = self.post(request, body.to_json().into_bytes()).await?;
            let status = response.status();
            if !status.is_success() {
                let fault = refusal(response).await;
                return if matches!(status.as_u16(), 400 | 413 | 422) {
                    Ok(Err(self.failed(&fault)))
                } else {
                    Err(fault)
                };
            }
            let reply = Limited::new(response.into_body(), LARGEST_REPLY).collect().await;
            let reply = reply.map_err(|cause| Fault::lasting(format!("its reply broke off: {cause}")))?;
            let vectors = Json::parse(reply.to_bytes()).ok().and_then(|reply| vectors(&reply, texts.len()));
            vectors.map(Ok).ok_or_else(|| {
                Fault::lasting("its reply is not a vector for each text. Check its `base_url`")
            })
        };
        self.in_time(exchange).await.flatten().map_err(|fault| self.failed(&fault))
    }
}

fn vectors(reply: &Json, count: usize) -> Option<Vec<Vec<f32>>> {
    let mut vectors = vec![Vec::new(); count];
    for (place, item) in reply.member("data")?.as_array()?.iter().enumerate() {
        let item = item.as_object()?;
        let place = item.present("index").map_or(Some(place), |index| index.decode().ok())?;
        *vectors.get_mut(place)? = item.get("embedding")?.decode::<Vec<f32>>().ok()?;
    }
    let length = vectors.first()?.len();
    let is_sound = |vector: &Vec<f32>| vector.len() == length && vector.iter().all(|part| part.is_finite());
    (length > 0 && vectors.iter().all(is_sound)).then_some(vectors)
}
