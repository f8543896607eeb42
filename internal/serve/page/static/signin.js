// A bookmark may hold a token as its password. A browser sends that only when asked for Basic, so the form sends it here.
const { password } = new URL(document.URL);
if (password) {
  const form = document.getElementById("sign-in");
  // Without the password in the next address, signing out does not sign in again.
  form.action = new URL(form.getAttribute("action"), location.origin + location.pathname);
  form.token.value = decodeURIComponent(password);
  document.querySelector("main").ariaBusy = "true";
  form.submit();
}
