// The scripts' own texts, in the page's language. They are in console/_script_texts.html.
export const texts = document.getElementById("script-texts").dataset;
