from rntk_verify.cli import app

app(prog_name="rntk-verify")
