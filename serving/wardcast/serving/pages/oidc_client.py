"""Wardcast as an OpenID Connect client: the authorization code flow with PKCE, carried out by Authlib.

`sign_in` sends the browser to the provider and receives it back. Who the user is, and what they may do, is read from
the *access token*, exactly as for any caller of the API. An ID token is checked if there is one, and not used further.

The PKCE verifier and the nonce are derived from the random *attempt secret* in the browser's cookie. So nothing is
stored between the two requests, and any replica can serve the second.
"""

from hashlib import sha256

import jwt
from authlib.integrations.base_client import OAuthError
from authlib.integrations.httpx_client import OAuth2Client
from authlib.oidc.core import CodeIDToken
from joserfc.errors import JoseError

from wardcast.service.auth.callers import Caller, CredentialsRejectedError
from wardcast.service.auth.signed_tokens import CLOCK_LEEWAY_SECONDS, OidcProvider, explain_oauth_error
from wardcast.service.settings import Settings

_TIMEOUT_SECONDS = 10


class OidcClient:
    """The two halves of a sign-in at the identity provider."""

    def __init__(self, provider: OidcProvider, client_id: str, settings: Settings) -> None:
        self._provider = provider
        self._client_id = client_id
        self._settings = settings

    def build_authorization_url(self, attempt_secret: str, state: str, *, must_log_in: bool) -> str:
        """Return the provider's address at which the user signs in. It sends them back with a code and `state`.

        With `must_log_in`, the provider asks for credentials even if it still has a session with this browser.
        """
        with self._open_oauth_client() as client:
            url, _ = client.create_authorization_url(
                self._provider.discovery_document["authorization_endpoint"],
                state=state,
                code_verifier=_derive_value("pkce", attempt_secret),
                nonce=_derive_value("nonce", attempt_secret),
                aud=self._settings.oidc_audience,  # SMART on FHIR requires it
                **({"prompt": "login"} if must_log_in else {}),
            )
        return str(url)

    def exchange_code(self, code: str, attempt_secret: str) -> Caller:
        """Trade an authorization code for tokens, and return the user whom they identify.

        Raises `CredentialsRejectedError` if the provider refuses the code, or a token fails its checks.
        """
        try:
            with self._open_oauth_client() as client:
                tokens = client.fetch_token(
                    self._provider.discovery_document["token_endpoint"],
                    code=code,
                    code_verifier=_derive_value("pkce", attempt_secret),
                )
        except OAuthError as error:
            raise explain_oauth_error(error.error) from None
        access_token = str(tokens["access_token"])
        if id_token := tokens.get("id_token"):
            self._check_id_token(id_token, access_token, _derive_value("nonce", attempt_secret))
        return self._provider.identify_caller(access_token)

    def _check_id_token(self, id_token: str, access_token: str, nonce: str) -> None:
        """Refuse an ID token that is not for this client and this attempt (OpenID Connect Core, 3.1.3.7)."""
        # The signature is checked as an access token's is, so that the same keys and algorithms are trusted.
        claims = self._provider.verifier.verify(id_token, self._client_id)
        expected = {"client_id": self._client_id, "nonce": nonce, "access_token": access_token}
        try:
            checks = CodeIDToken(claims, jwt.get_unverified_header(id_token), params=expected)
            checks.validate(leeway=CLOCK_LEEWAY_SECONDS)
        except JoseError as error:
            raise CredentialsRejectedError(f"The ID token is refused: {type(error).__name__}.") from None

    def _open_oauth_client(self) -> OAuth2Client:
        """Return a new Authlib client. One keeps the tokens that it fetches, so it must not be shared between users."""
        secret = self._settings.oidc_secret.get_secret_value() if self._settings.oidc_secret else None
        offered_methods = self._provider.discovery_document.get("token_endpoint_auth_methods_supported") or []
        if secret is None:
            auth_method = "none"
        elif "client_secret_post" in offered_methods and "client_secret_basic" not in offered_methods:
            auth_method = "client_secret_post"
        else:
            auth_method = "client_secret_basic"
        return OAuth2Client(
            client_id=self._client_id,
            client_secret=secret,
            token_endpoint_auth_method=auth_method,
            scope=self._settings.oidc_scopes,
            redirect_uri=f"{self._settings.url}/sign-in/return",
            code_challenge_method="S256",
            timeout=_TIMEOUT_SECONDS,
        )


def _derive_value(purpose: str, attempt_secret: str) -> str:
    """Hash the secret with a purpose, so that a value that is seen, such as the nonce, reveals no other."""
    return sha256(f"{purpose} {attempt_secret}".encode(errors="replace")).hexdigest()
