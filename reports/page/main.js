document.body.textContent = JSON.parse(document.getElementById("data").textContent).headline;
