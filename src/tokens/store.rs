use super::{
    quota::Quota,
    signing::{Signer, uid_for},
    token::Token,
};
use crate::{Context, Error, List, ListOptions, Result, Store, Stored, Watch, WatchOptions};

pub(super) struct TokenStore {
    pub tokens: Stored<Token>,
    pub signer: Signer,
    pub quota: Quota,
}

/// Which Tokens exist, as far as the caller is concerned: their own, or all of them for someone who
/// is allowed this verb on every resource.
async fn visible(ctx: &Context) -> Result<impl Fn(&Token) -> bool + Send + use<>> {
    let sees_all = ctx.has_verb_on_all_of(ctx.request().group()).await?;
    let user = ctx.user().name.clone();
    Ok(move |token: &Token| sees_all || token.owner() == user)
}

/// The Delegate calls `get` before `update` and `delete`, so those reach only visible Tokens.
impl Store<Token> for TokenStore {
    async fn get(&self, ctx: &Context, name: &str) -> Result<Token> {
        let visible = visible(ctx).await?;
        Some(self.tokens.get(ctx, name).await?)
            .filter(visible)
            .map(Token::refreshed)
            .ok_or_else(Error::not_found)
    }

    async fn list(&self, ctx: &Context, options: &ListOptions) -> Result<List<Token>> {
        let visible = visible(ctx).await?;
        Ok(self
            .tokens
            .list(ctx, options)
            .await?
            .filter(visible)
            .map(Token::refreshed))
    }

    async fn create(&self, ctx: &Context, mut token: Token) -> Result<Token> {
        let _turn = self.quota.reserve(ctx).await?;
        // Signed first, so that no Token is stored whose value was never shown.
        let value = self.signer.sign(&token, ctx.user()).await?;
        token.metadata.uid = Some(uid_for(&value));
        let mut created = self
            .tokens
            .create(ctx, token.with_bounded_managed_fields())
            .await?;
        created
            .status
            .iter_mut()
            .for_each(|status| status.value = Some(value.clone()));
        Ok(created)
    }

    async fn update(&self, ctx: &Context, token: Token) -> Result<Token> {
        self.tokens
            .update(ctx, token.with_bounded_managed_fields())
            .await
    }

    async fn delete(&self, ctx: &Context, token: Token) -> Result<Token> {
        self.tokens.delete(ctx, token).await.map(Token::refreshed)
    }

    async fn watch(&self, ctx: &Context, options: &WatchOptions) -> Result<Watch<Token>> {
        let visible = visible(ctx).await?;
        Ok(self
            .tokens
            .watch(ctx, options)
            .await?
            .filter(visible)
            .map(Token::refreshed))
    }
}
