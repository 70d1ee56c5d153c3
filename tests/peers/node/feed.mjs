// Feeds each text to each program, as a script would, and prints a digest of what came back.
// Usage: feed.mjs PROGRAMS TEXT...   where PROGRAMS is a JSON list of command lines.
import { spawnSync } from "node:child_process";
import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";

const [programs, ...texts] = process.argv.slice(2);
for (const command of JSON.parse(programs)) {
  for (const text of texts) {
    const options = { input: readFileSync(text), maxBuffer: 1 << 26 };
    const done = spawnSync(command[0], command.slice(1), options);
    const digest = createHash("sha256").update(done.stdout).update(done.stderr).digest("hex");
    console.log(JSON.stringify([command, text, done.status, digest]));
  }
}
