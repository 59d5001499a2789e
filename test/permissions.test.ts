import { mkdirSync, realpathSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import {
  type Decision,
  inspect,
  type Mode,
  MODES,
  parseRule,
  Permissions,
  RuleSet,
  warningsOn,
} from "../src/permissions/index.js";
import type { JsonObject } from "../src/receipt/json.js";
import { tempDir } from "./support/ledger.js";

// Every command here is only judged, never run. In rules and arguments, ROOT is the test's temporary folder.

const FILES = `work/src/a.ts work/.env work/secrets/key work/conf/policy.json outside/file home/.ssh/id
  home/state/gateway/key dotfiles/aws/credentials other/trust.policy other/secrets/key
  outside/trust.policy outside/secrets`.split(/\s+/);
const LINKS = {
  "work/src/to-env": "../.env",
  "work/src/out": "../../outside",
  "work/src/dangling": "../secrets/new",
  "work/src/loop": "loop",
  "work/src/to-ssh": "../../home/.ssh",
  "work/to-gateway": "../home/state/gateway",
  "work/to-policy": "conf/policy.json",
  "work/to-other": "../other/secrets",
  "work/e\u0301": ".env",
  "home/.aws": "../dotfiles/aws",
  "linked-work": "work",
};

type Lists = Partial<Record<Decision, string[]>>;
type Policy = Lists & { mode?: Mode; cwd?: string; base?: string };

function rulesOf(lists: Lists, root = "/nowhere", base = "work") {
  return (["allow", "ask", "deny"] as const).flatMap((list) =>
    (lists[list] ?? []).map((text) =>
      parseRule(text.replace("ROOT", root), {
        list,
        base: join(root, base),
        source: "a",
        home: `${root}/home`,
      }),
    ),
  );
}

function world() {
  const root = realpathSync(tempDir());
  for (const file of FILES) {
    mkdirSync(dirname(join(root, file)), { recursive: true });
    writeFileSync(join(root, file), "");
  }
  for (const [link, target] of Object.entries(LINKS)) symlinkSync(target, join(root, link));
  return (policy: Policy, tool: string, args: JsonObject = {}) =>
    new Permissions({
      rules: rulesOf(policy, root, policy.base),
      mode: policy.mode ?? "default",
      directories: [`${root}/work`],
      protectedFolders: [`${root}/home/state/gateway`],
      readOnlyFiles: [`${root}/work/conf/policy.json`],
    }).decide(
      inspect({
        tool,
        args: JSON.parse(JSON.stringify(args).replaceAll("ROOT", root)) as JsonObject,
        cwd: join(root, policy.cwd ?? "work"),
        home: `${root}/home`,
      }),
    );
}

/** A decision by rule, or the ground of any other. */
type Outcome = Decision | "unmatched" | "unclear" | "protected" | "mode allow" | "mode deny";
/** A shell command, or a tool and its arguments. */
type Call = string | [string, JsonObject?];

function check(title: string, policy: Policy, expected: Partial<Record<Outcome, Call[]>>) {
  test(title, () => {
    const judge = world();
    for (const [outcome, calls] of Object.entries(expected)) {
      for (const call of calls) {
        const [tool, args] = typeof call === "string" ? ["Bash", { command: call }] : call;
        const { ground, decision } = judge(policy, tool, args);
        const found = ground === "rule" ? decision : ground === "mode" ? `mode ${decision}` : ground;
        expect.soft(found, JSON.stringify(call).slice(0, 200)).toBe(outcome);
        if (ground === "unclear" || ground === "unmatched") expect(decision).toBe("ask");
        if (ground === "protected") expect(decision).toBe("deny");
      }
    }
  });
}

const lines = (text: string) => text.trim().split(/ *\n */);
const bash = (...patterns: string[]) => patterns.map((pattern) => `Bash(${pattern})`);
const read = (file_path: string): Call => ["Read", { file_path }];
const write = (file_path: string): Call => ["Write", { file_path }];
const web = (url: string): Call => ["WebFetch", { url }];

describe("names and parameters", () => {
  check(
    "deny comes before ask, and ask before allow, however specific",
    { allow: ["refund", "book", "look", "Bash(ls)"], ask: ["refund", "b*"], deny: ["re*", "Bash(*)"] },
    { deny: [["refund"], "ls"], ask: [["book"]], allow: [["look"]], unmatched: [["other"], ["Look"]] },
  );
  check(
    "MCP servers and tools",
    {
      allow: ["mcp__a", "mcp__b__get_*", "mcp__my.db__run", "mcp__*", "*", "mcp__c*"],
      deny: ["mcp__*__drop"],
    },
    {
      allow: [["mcp__a__x"], ["mcp__b__get_x"], ["mcp__my_db__run"], ["mcp__my.db__run"]],
      deny: [["mcp__a__drop"]],
      unmatched: [["mcp__ab__x"], ["mcp__b__set_x"], ["mcp__c__x"], ["refund"]],
    },
  );
  check(
    "a parameter is one top-level scalar, in deny and ask only",
    {
      allow: ["pay", "Bash", "send(to:me)"],
      ask: ["pay(to:*)", "Bash(run_in_background:true)"],
      deny: ["pay(amount:5*)", "Bash(command:ls *)", "mcp__*(force:true)"],
    },
    {
      deny: [
        ["pay", { amount: 500 }],
        ["mcp__a__b", { force: true }],
      ],
      ask: [
        ["pay", { to: "" }],
        ["Bash", { command: "ls", run_in_background: true }],
      ],
      allow: [["pay"], ["pay", { to: ["x"], inner: { amount: 5 } }], "ls -l"],
      unmatched: [["send", { to: "me" }]],
    },
  );
  check(
    "rules for Claude Code's other tools match what they can, and otherwise fail safe",
    {
      allow: [
        "Skill(commit:*)",
        "SlashCommand(/review:*)",
        "WebSearch",
        "PowerShell",
        "odd(x y)",
        "Write(**)",
      ],
      deny: ["Task(Explore)", "Agent(model:opus)", "PowerShell(Remove-Item:*)", "Grep(**)"],
    },
    {
      allow: [["Skill", { skill: "commit" }], ["SlashCommand", { command: "/review 1" }], ["WebSearch"]],
      deny: [
        ["Agent", { subagent_type: "Explore" }],
        ["Agent", { model: "opus" }],
      ],
      unclear: [["PowerShell", { command: "dir" }]],
      unmatched: [["Skill", { skill: "other" }], ["odd"], write("x"), ["Grep"]],
    },
  );
  check(
    "domains",
    {
      allow: ["a.test", "*.b.test", "c.*", "BÜCHER.test."].map((host) => `WebFetch(domain:${host})`),
      deny: ["WebFetch(domain:bad.test)", "WebFetch(domain:127.0.0.1)"],
    },
    {
      allow: ["https://A.test.:8/x", "http://x.y.b.test", "http://c.test", "http://xn--bcher-kva.test"].map(
        web,
      ),
      deny: ["http://a.test@bad.test", "http://bad.test\\@a.test", "http://0x7f.1"].map(web),
      unmatched: ["http://x.a.test", "http://b.test", "http://c.x.test", "http://a.test.x.test"].map(web),
      unclear: [web("a.test"), web("ftp://a.test"), ["WebFetch"]],
    },
  );
  check("every domain", { allow: ["WebFetch(domain:*)"] }, { allow: [web("http://x.y.test")] });

  test.each([
    "",
    " ",
    "(ls)",
    "Bash(",
    "Bash(ls",
    "Bash)",
    "Bash()",
    "Bash(a))",
    "Bash((a)",
    "Bash(a) b",
    "Bash ls",
    "Read(!)",
    "WebFetch(domain:)",
  ])("%j is malformed", (text) =>
    expect(() => rulesOf({ deny: [text] })).toThrow(expect.objectContaining({ code: "usage" })),
  );

  test("a verdict holds the rule that was given, and a set lists its matches in order", () => {
    const rules = rulesOf({ deny: ["Bash(git push *)", "refund", "B*", "Bash(ls)", "Bash(git *)"] });
    const call = (command: string) => inspect({ tool: "Bash", args: { command }, cwd: "/nowhere" });
    const options = { rules, directories: [], protectedFolders: [], readOnlyFiles: [] };
    expect(new Permissions({ ...options, mode: "default" }).decide(call("git push")).rule).toBe(rules[0]);
    for (const command of ["sudo git push", "git $X"])
      expect(new RuleSet(rules).matching(call(command))).toEqual([rules[0], rules[2], rules[4]]);
  });

  test("a ! rule exempts only within its own file", () => {
    const rule = (text: string, source: string) => parseRule(text, { list: "deny", base: "/", source });
    const call = inspect({ tool: "Read", args: { file_path: "a.env" }, cwd: "/nowhere" });
    const matches = (source: string) =>
      new RuleSet([rule("Read(*.env)", "a"), rule("Read(!a.env)", source)]).matching(call).length;
    expect([matches("a"), matches("b")]).toEqual([0, 1]);
  });
});

describe("shell commands", () => {
  check(
    "patterns",
    { allow: bash("make *", "go*", "npm test:*", "* -h *", "a:* b", "pwd", "echo \\(a", 'echo ")"') },
    {
      allow: [
        "make",
        "make a b",
        "go",
        "gofmt x",
        "npm  test",
        "npm test x",
        "x -h y",
        "a:x b",
        "pwd",
        'echo ")"',
      ],
      unmatched: ["makeinfo", "npm tests", "x -h", "a x b", "pwd -P", "cat x", ""],
    },
  );
  check(
    "allow needs every piece, and is not widened",
    { allow: bash("ls *", "echo *", "command *", "a && b") },
    {
      allow: [
        ...["&&", "||", ";", "|", "|&", "&", "\n"].map((operator) => `ls ${operator} echo`),
        ...lines(`timeout -s KILL 5 nice -n 1 nohup stdbuf -oL ls
          time builtin noglob ls
          echo | xargs ls
          NODE_ENV=test ls
          for f in a b; do ls $f; done
          n=$(ls); echo $n
          a && b`),
      ],
      unmatched: [
        ...["&&", "||", ";", "|", "|&", "&", "\n"].map((operator) => `ls ${operator} id`),
        ...lines(`./ls
          sudo ls
          env ls
          ./nice ls
          LD_PRELOAD=x ls
          PATH=.; ls
          for PATH in .; do ls; done
          xargs -n1 ls
          nice time -o x ls
          npx ls
          sh -c ls
          echo $(id)
          a && b && id`),
      ],
    },
  );
  check(
    "command -v is not a wrapper",
    { allow: bash("ls *"), deny: bash("rm *") },
    { unmatched: ["command -v ls", "command -v rm"] },
  );
  check(
    "some commands take an exact rule",
    { allow: bash("find *", "watch *", "setsid *", "ionice *", "flock *", "ls *", "watch pwd") },
    {
      allow: ["find src -name x", "watch pwd"],
      unmatched: [
        "find src -delete",
        "nice find src -exec ls {} +",

        "watch ls",
        "setsid ls",
        "ionice ls",
        "flock f ls",
      ],
    },
  );
  check(
    "deny sees through disguises",
    { allow: ["Bash"], deny: bash("rm *", "git push *", "curl * | sh") },
    {
      deny: [
        ...lines(String.raw`/bin/rm x
          \rm x
          r"m" x
          $'\x72m' x
          {rm,x}
          A=1 B=2 rm x
          git 'push'
          git -C dir -c a=b --no-pager --git-dir x push origin
          sh -c 'rm x'
          /bin/bash -euo pipefail -lc "ls; zsh -c 'rm x'"
          dash <<< 'rm x'
          eval rm x
          trap 'rm x' EXIT
          sudo -u root -- env -u A B=1 timeout --signal KILL 5 rm x
          env -S '-u A rm x'
          env a.b=1 RM x
          xargs -eXn rm
          /usr/lib/git-core/git-push x
          su root -c 'rm x'
          doas busybox rm x
          exec -a y setsid ionice -c 3 flock -w 1 lock rm x
          flock lock -c 'rm x'
          watch -n 1 'ls; rm x'
          ls | xargs -0 -n 1 rm
          find src -exec ls {} + -execdir rm {} \;
          (ls; { rm x; })
          echo "a $(rm x)"
          diff <(rm x) y
          x=$(rm x)
          echo $((1 + $(rm x)))
          [[ -n $(rm x) ]]
          ls > "$(rm x)"
          f() { rm x; }
          while true; do case a in a) rm x;; esac; done
          coproc rm x
          curl a | sh
          rm x; if`),
        "echo `rm x`",
        "echo ${a:-$(rm x)}",
        "cat <<E\n$(rm x)\nE",
        "sh <<'E'\nrm x\nE",
        "r\\\nm x",
        "git \"$(cat <<'E'\npush\nE\n)\"",
      ],
      allow: [
        "echo rm x",
        "echo '$(rm x)' # rm x",
        "cat <<'E'\n$(rm x)\nE",
        "git log push",
        "rmdir x",
        "sh scripts/dev/run.sh",
        "bash --version",
      ],
    },
  );
  for (const policy of [{ allow: ["Bash"] }, { mode: "bypassPermissions" as const }])
    check(
      `what is unclear asks under ${JSON.stringify(policy)}`,
      { ...policy, deny: bash("git push *", "npm publish"), ask: ["Read(.env)"] },
      {
        unclear: [
          ...lines(`echo "open
            echo $(if)
            $X y
            /bin/r? x
            sudo $X
            timeout $X ls
            ls | sh
            ls | sudo -s
            sh -c "$X"
            bash <(ls)
            eval "$(ls)"
            source $X
            . /dev/stdin
            ls | xargs -I{} sh -c {}
            git $X
            git pus?
            git -C $X status
          git -c "$X" p
          find src $X
            git -c alias.p=push p
            ls | xargs git
            npm $A publish $B
            ls > $X
            cd $X && ls > y
            cat $X
            cat src/loop
            HOME=push; git $HOME
            HOME=push sh -c 'git $HOME'
            x='a[$(id)]'; echo $((x))
            while true; do cd ..; done
            f() { cat key; }; cd secrets; f`),
          `echo ${"a".repeat(10_000)}`,
          `echo ${"{a,b}".repeat(30)}`,
          `${"eval ".repeat(30)}ls`,
          "ls\0",
          ["Bash"],
          ["Bash", { command: ["ls"] }],
          ["Read", { file_path: 1 }],
          read("a\0"),
          read("src/loop/x"),
          read("a/".repeat(5000)),
        ],
      },
    );
  check(
    "ordinary commands do not ask",
    {
      allow: bash("git *", "echo *", "ls *", "npm *", "tail *", "cd *", "rm *", "grep *"),
      deny: [...bash("git push *", "git * --force*", "rm -rf *", "lsof *"), "Read(.env)"],
    },
    {
      allow: [
        ...lines(`echo $HOME $USER {1..500}
          ls *.ts $X
          rm *.log
          npm test 2>&1 | tail
          npm test >/dev/null 2>&-
          grep .env .gitignore
          cd "$(git rev-parse --show-toplevel)" && npm test`),
      ],
    },
  );
  check(
    "a commit message in a here-document is plain text",
    { allow: bash("git commit *", "cat *"), deny: bash("git * --force*") },
    { allow: ["git commit -m \"$(cat <<'EOF'\nDon't (yet) push\n\nIt costs $5.\nEOF\n)\""] },
  );
  check(
    "redirects and tee face Read and Edit rules",
    {
      allow: [...bash("echo *", "tee *", "cd *"), "Edit(/src/**)", "Read(/src/**)"],
      deny: ["Edit(*.lock)", "Read(.env)"],
    },
    {
      allow: ["echo > src/x", "echo < src/a.ts", "echo | tee -a src/x", "cd src && echo >> x"],
      unmatched: [
        "echo > x",
        "echo < x",
        "nice tee x",
        "echo > src/out/x",
        "cd src; echo > x",
        "(cd src) && echo > x",
      ],
      deny: [
        "echo >> a.lock",
        "echo &> a.lock",
        "echo >& a.lock",
        "tee a.lock",
        "{ echo; } < .env",
        "echo > .env",
      ],
    },
  );
  check(
    "path rules stop the programs that plainly read or change a file",
    { allow: ["Bash"], deny: ["Read(.env)", "Read(~/.ssh/**)", "Edit(/src/**)"] },
    {
      deny: lines(`cat .env
        head -n 1 src/to-env
        source .env
        sed p .e*
        tail .{env,x}
        cd ~ && cat .ssh/id
        cp "$HOME"/.ssh/id x
        env -C ../home cat .ssh/id
        sed -i s/a/b/ src/a.ts
        mv x src`),
      allow: ["grep -r x .", "node read.js .env", "cat src/a.ts", "ls .env"],
    },
  );

  check(
    "a file that is not known is unclear, even with no path rule",
    { allow: ["Bash"] },
    {
      unclear: lines(`cd "$(git rev-parse --show-toplevel)" && sed -i s/a/b/ conf/policy.json
        sed -i s/a/b/ "$(pwd)/conf/policy.json"
        cd "$(pwd)" && cat ../home/state/gateway/key
        cd "$X" && rg x
        grep $X
        rm "./$f"
        ls | xargs cat
        find . -name '*.pyc' -delete
        find . -name '*.json' -exec rm {} +`),
      allow: [
        ...lines(`echo $X
          grep "$X" src/a.ts
          cd "$X" && npm test | tail -n 5 | cut -d : -f 1
          cd "$X" && cat ~/x`),
        "git commit -m \"$(cat <<'EOF'\nMend it\nEOF\n)\"",
      ],
    },
  );
  check(
    "patterns and the values of options are not files",
    { allow: ["Bash"], deny: ["Read(**/secrets/**)", "Read(./.env)"] },
    {
      allow: lines(`grep -A 3 secrets README.md
        grep -e secrets README.md
        rg -t ts secrets
        rg -g '!secrets' x
        grep -r foo . --exclude .env
        grep -r foo . --exclude-dir secrets
        jq -e .env package.json
        jq --arg a b .env package.json
        rsync -a --exclude .env src/ x`),
      deny: lines(`grep -A 3 x .env
        grep -e '' .env
        grep .env -e x
        grep - .env
        grep -f .env -f x README.md
        grep -- -e .env
        grep -r --include=.env x .
        rg --ignore x .env
        jq -e . .env
        jq --slurp . .env
        jq --rawfile a .env .
        sed -ne p .env`),
    },
  );
  check(
    "a rule for text anywhere does not make every glob ask",
    { allow: ["Bash"], deny: bash("*sudo*", "*--no-verify*", "git * --force*", "wc *.ts") },
    {
      allow: ["ls *.ts", "echo $?", 'echo "$X"', "git add *.ts src/*", "cat *.md"],
      unclear: ["git commit $X", "git commit --no-verif?"],
      deny: ["echo sudo $X", "wc src/a*"],
    },
  );

  test("a call in doubt selects every rule that could be about its tool", () => {
    const rules = rulesOf({
      deny: [
        "Bash(terraform destroy *)",
        "Read(.env)",
        "Read(!a)",
        "Bash(command:x)",
        "WebFetch(domain:a.test)",
      ],
    });
    const matching = (tool: string, args: JsonObject) =>
      new RuleSet(rules).matching(inspect({ tool, args, cwd: "/nowhere" }));
    expect(matching("Bash", { command: `${" ".repeat(10_000)}terraform destroy` })).toEqual(
      rules.slice(0, 2),
    );
    expect(matching("Write", {})).toEqual([rules[1]]);
    expect(matching("WebFetch", { url: "a.test" })).toEqual([rules[4]]);
    expect(matching("Bash", { command: "ls" })).toEqual([]);
  });

  test("no command makes it throw", () => {
    const judge = world();
    const bits = `sh -c eval xargs find -exec cd cat cp git env sudo tee x / .. ~ * ? [ ] { } , ( ) $( \${ $(( ' " \` \\ $ = ; & | < > << <<< # ! for in do done if`;
    const bit = fc.oneof(
      { weight: 9, arbitrary: fc.constantFrom(...bits.split(" "), " ", " ", "\n") },
      { weight: 1, arbitrary: fc.string({ unit: "binary" }) },
    );
    const policy = { allow: bash("*x *"), deny: [...bash("git push *"), "Read(.env)"] };
    fc.assert(
      fc.property(fc.array(bit, { maxLength: 30 }), fc.constantFrom("", " "), (parts, gap) => {
        judge(policy, "Bash", { command: parts.join(gap) });
      }),
      { seed: 1, numRuns: 500 },
    );
  });
});

describe("paths", () => {
  check(
    "anchors",
    {
      cwd: "work/src",
      allow: ["Read(/ROOT/outside/**)", "Read(~/*.pdf)", "Read(/docs/*)", "Read(./top)", "Read(*.md)"],
    },
    {
      allow: ["ROOT/outside/file", "~/a.pdf", "../docs/a", "top", "a/b/c.md"].map(read),
      unmatched: ["~/x/a.pdf", "docs/a", "a/top", "../c.md", "C.MD", "ROOT/outside2/x"].map(read),
    },
  );
  check(
    "one folder's name is top-level in allow, and at any depth in deny",
    { allow: ["Edit(src/**)"], deny: ["Edit(gen/**)", "Edit(a/b/**)", "Edit(./.env)"] },
    {
      allow: ["src/x/y", "src/a/b/c"].map(write),
      deny: ["gen/x", "src/gen/x", "a/b/c", "src/.env", "GEN/x"].map(write),
      unmatched: [write("x/src/y")],
    },
  );
  check(
    "! exempts from earlier relative rules, but not within a blocked folder",
    {
      allow: ["Read"],
      deny: ["!early.env", "*.env", "!sample.env", "secrets/**", "!secrets/key", "/x.pem", "!x.pem"].map(
        (path) => `Read(${path})`,
      ),
    },
    { allow: [read("a/sample.env")], deny: ["a.env", "early.env", "secrets/key", "x.pem"].map(read) },
  );
  check(
    "allow needs the link and its target, and deny needs either",
    { allow: ["Edit(/src/**)"], deny: ["Read(.env)", "Edit(/secrets/**)", "Edit(~/x)", "Read(~/.aws/**)"] },
    {
      allow: [write("src/new/file")],
      unmatched: ["src/out/file", "src/out/new/file", "src/out/../y", "src/../y"].map(write),
      deny: ["src/to-env", "src/dangling", "src/to-ssh/../x", "ROOT/dotfiles/aws/credentials"].map(write),
    },
  );
  check(
    "an anchor may be a link",
    { cwd: "linked-work", base: "linked-work", allow: ["Read(/src/**)"], deny: ["Read(secrets/key)"] },
    { allow: ["src/a.ts", "ROOT/work/src/a.ts"].map(read), deny: [read("ROOT/work/secrets/key")] },
  );
  check(
    "Read and Edit cover their families",
    { allow: ["Read(/**)", "Edit"], deny: ["Read(secrets/**)", "Edit(*.lock)"] },
    {
      allow: [["Grep"], ["Glob", { pattern: "**/*.ts" }], read("a.lock"), write("x")],
      unmatched: [["Glob", { pattern: "../outside/*" }]],
      deny: [
        ...["Grep", "Glob", "LS"].map((tool): Call => [tool, { path: "secrets" }]),
        ...["Edit", "MultiEdit"].map((tool): Call => [tool, { file_path: "a.lock" }]),
        ...["NotebookRead", "NotebookEdit"].map((tool): Call => [tool, { notebook_path: "secrets/a" }]),
      ],
    },
  );
  check(
    "removing, moving or copying a folder takes what it holds along, and a search does not",
    {
      allow: ["Bash", "Read"],
      deny: ["Read(/config/secrets/**)", "Edit(/ROOT/outside/a/*.key)", "Read(.env)", "Read(lib/keys/**)"],
      ask: ["Edit(~/.config/app/**)"],
    },
    {
      deny: [
        ...lines(`rm -r config
          mv Config c2
          cp -r config ../x
          tar czf x.tgz config
          find config -delete
          rm -r ../outside
          rm -r ../outside/a
          rm -r lib
          cp -r . ../x`),
        ...[".env", "**/.env", ".env*"].map((glob): Call => ["Grep", { glob }]),
      ],
      ask: ["rm -r ~/.config"],
      unclear: ["find config -name '*.pyc' -delete"],
      allow: [
        ...lines(`grep -r x config
          rg x
          rm -r config/other src
          mv x config
          cp -r ../outside ../x`),
        ["Grep", { path: "config" }],
        ...["*.ts", "*", "!.env"].map((glob): Call => ["Grep", { glob }]),
      ],
    },
  );
});

describe("Unicode", () => {
  for (const [saved, given] of [
    ["NFC", "NFD"],
    ["NFD", "NFC"],
  ] as const) {
    const city = "São Paulo".normalize(given);
    const deny = [
      "book(city:São Paulo)",
      "Bash(go São *)",
      "Bash(a | São*)",
      "Read(São*)",
      "Edit(/a/São Paulo/**)",
    ];
    check(
      `a deny rule in ${saved} meets a call in ${given}`,
      { allow: ["book", "Bash", "Read"], deny: deny.map((rule) => rule.normalize(saved)) },
      {
        deny: [["book", { city }], `go ${city}`, `a | ${city}`, read(city), `touch 'a/${city}/x'`],
        unclear: [`go ${city.split(" ")[0]}$X`],
      },
    );
  }
  check("an allow rule in NFD", { allow: bash("go e\u0301") }, { allow: ["go \u00e9", "go e\u0301"] });
  check("links are followed as spelled", { deny: ["Read(.env)"] }, { deny: [read("e\u0301")] });
  const marks = (pairs: number) => "\u0301\u0323".repeat(pairs);
  check(
    "a long run of combining marks is unclear",
    { allow: ["book", "Bash", "WebFetch"], deny: ["book(city:x)"] },
    {
      allow: [["book", { city: marks(512) }]],
      unclear: [
        ["book", { city: marks(500_000) }],
        `echo ${marks(300)}''${marks(300)}`,
        web(`http://a${marks(500_000)}`),
      ],
    },
  );
});

describe("modes", () => {
  const rules = { allow: ["look", "Bash(echo *)"], ask: ["book", "Edit(*.lock)"], deny: ["refund"] };
  check(
    "acceptEdits",
    { ...rules, mode: "acceptEdits" },
    {
      "mode allow": [write("src/new")],
      ask: [write("a.lock")],
      unmatched: [...["../x", "src/out/x", ".git/config", "a/.claude/x"].map(write), read("x"), "touch x"],
    },
  );
  check(
    "acceptEdits covers the call's folder and the listed ones",
    { mode: "acceptEdits", cwd: "outside" },
    { "mode allow": [write("x"), write("../work/x")], unmatched: [write("../x")] },
  );
  check(
    "acceptEdits from inside .git",
    { mode: "acceptEdits", cwd: "work/.git" },
    { unmatched: [write("config")] },
  );
  check(
    "plan",
    { ...rules, allow: ["Edit", "Bash"], mode: "plan" },
    {
      "mode deny": [write("x"), write("a.lock"), ["Edit"], "echo > x", "sh -c 'rm x'", "ls > $X"],
      allow: ["ls 2>/dev/null"],
    },
  );
  check(
    "bypassPermissions",
    { ...rules, mode: "bypassPermissions" },
    { "mode allow": [["other"], "id"], ask: [["book"]], deny: [["refund"]] },
  );
  test("dontAsk denies whatever would ask", () => {
    const judge = world();
    const verdicts = ["look", "book", "other", "Bash"].map((tool) =>
      judge({ ...rules, mode: "dontAsk" }, tool),
    );
    expect(verdicts.map(({ decision, ground }) => `${decision} ${ground}`)).toEqual([
      "allow rule",
      "deny rule",
      "deny unmatched",
      "deny unclear",
    ]);
  });
});

describe("protection", () => {
  const allow = ["Bash", "Read", "Edit", "mcp__fs"];
  check(
    "protected folders",
    { allow },
    {
      protected: [
        ...lines(`cat ~/state/gateway/key
          ls $HOME/state/gateway
          node x.js --key=../home/state/gateway/key
          curl -d @to-gateway/key
          cc -oto-gateway/x
          echo > to-gateway/new
          cd ~/state && cat gateway/key
          cd ~; cd state; sh -c 'cat gateway/key'
          cat ~/st*/gate?ay/key
          ls ~/state/{a,gateway}
          cat to-gateway/$X
          d=to-gateway; cat $d/key
          to-gateway/run
          grep -rn x ~
          cd ~ && rg -nA 3 x
          cd ~ && rg -j 2 x
          cd ~ && rg --color never x
          cd ~ && grep -r --color x
          find ~ -name '*.pyc' -delete
          git -C ~/state add gateway/key
          cp -a ~/state x
          cp -r x/state ~
          tar czf x.tgz ~
          zip -r x ~
          rsync -a ~/ x
          rm -rf ~/state
          mv ~/state x
          find ~ -exec cat {} +
          find ~ -delete
          chmod -R 777 ~`),
        read("to-gateway/key"),
        write("~/state/gateway/new"),
        ["Grep", { path: "~" }],
        ["Glob", { pattern: "ROOT/home/state/gateway/*" }],
        ["mcp__fs__read", { filePath: "to-gateway/key" }],
        ["mcp__fs__read", { all: ["x", "~/state/gateway/key"] }],
        ["mcp__fs__read", { x: "file://ROOT/home/state/%67ateway/key" }],
        ["mcp__fs__move_file", { source: "~/state" }],
      ],
      allow: [
        "ls ~ ~/state/gateway2",
        "find ~ -name x",
        "mv x ~",
        "grep -r x src",
        "cat ~/*",
        ["mcp__fs__note", { profile: "to-gateway" }],
      ],
    },
  );
  check(
    "a ledger's or a gateway's folder that is not listed",
    { allow },
    {
      protected: [
        "cat ../other/secrets/key",
        "ls ../other",
        write("to-other/a/b"),
        ["mcp__fs__read", { path: "to-other" }],
      ],
      allow: ["grep -r x ../outside", "cat secrets/key", "ls .."],
    },
  );
  check(
    "a call made in one that is not listed",
    { allow: [...allow, "send"], cwd: "other" },
    {
      protected: ["ls", ["send", { source: "secrets" }], ["send", { path: "new" }]],
      allow: [["send", { source: "whatsapp", text: "/help" }]],
    },
  );
  check(
    "what another tool does is guessed from whole words of its own name",
    { mode: "bypassPermissions" },
    {
      protected: ["mcp__static__write_file", "search_replace", "mcp__list__put", "readAndEdit", "statue"].map(
        (tool): Call => [tool, { path: "conf/policy.json" }],
      ),
      "mode allow": [
        ["mcp__x__remove_page", { url: "/" }],
        ["rename_route", { from: "/" }],
        ["delete_message", { source: "" }],
        ["mcp__remove__put", { path: "/" }],
        ["add_movement", { path: "/" }],
        ["mcp__editor__readFile", { path: "conf/policy.json" }],
      ],
      unclear: [["PowerShell", { command: "dir" }]],
    },
  );
  test("one very long word does not overflow the stack", () => {
    expect(world()({ deny: ["book(city:x)"] }, "book", { city: "漢".repeat(5e6) }).ground).toBe("unmatched");
  });
  test("long names and many paths do not multiply", () => {
    const paths = Array.from({ length: 4000 }, (_, i) => `a${i}`);
    const long = "aB".repeat(100_000);
    const args = { [long]: paths, [`${long}_path`]: [...paths, "to-gateway"] };
    expect(world()({}, long, args).ground).toBe("protected");
  });
  for (const mode of MODES)
    check(
      `a call made inside one, in ${mode}`,
      { allow, mode, cwd: "work/to-gateway" },
      { protected: ["ls", read("/x")] },
    );
  check(
    "the policy's files",
    { allow },
    {
      protected: [
        ...lines(`echo > conf/policy.json
          sed -i d to-policy
          rm -r conf
          mv conf x
          cp x/policy.json conf
          cp -t conf x/policy.json
          dd of=conf/policy.json
          ln conf/policy.json x
          git checkout conf/policy.json
          git diff --output=conf/policy.json
          cp x conf/policy.json --suffix y
          sort --output=conf/policy.json x
          sort -oconf/policy.json x
          sort x -uo conf/policy.json
          cp -tconf x/policy.json
          find . -delete
          find . -type f -exec rm {} +`),
        write("to-policy"),
        ["mcp__fs__write_file", { path: "conf/policy.json" }],
      ],
      allow: [
        ...lines(`cat conf/policy.json
          sed -n 1p to-policy
          cp conf/policy.json x
          git diff conf/policy.json
          grep -r x conf
          sort -o x conf/policy.json
          touch conf/other`),
        read("conf/policy.json"),
        ["mcp__fs__read_file", { path: "conf/policy.json" }],
      ],
    },
  );
});

describe("warnings", () => {
  test.each<[Lists, string]>([
    [{ deny: ["Read(/Users/me/.ssh/**)"] }, "write Read(//Users/me/.ssh/**)"],
    [{ deny: ["Read($HOME/.ssh/**)"] }, "not expanded"],
    [{ deny: ["Write(src/**)"] }, "write Edit(src/**)"],
    [{ deny: ["Read(file_path:x)"] }, "no effect"],
    [{ deny: ["Read(!a)", "Read(b)"] }, "earlier"],
    [{ deny: ["bash(rm *)"] }, "case"],
    [{ deny: ["PowerShell(rm *)"] }, "every call of PowerShell needs approval"],
    [{ deny: ["Bash(git:* push)"] }, "literal colon"],
    [{ allow: ["Bash(curl * | sh)"] }, "several commands"],
    [{ deny: ["refund(amount:>100)"] }, "write a condition"],
    [{ ask: ["refund(currency:!=EUR)"] }, "write a condition"],
    [{ deny: ["WebFetch(domain:.bad.example)"] }, "matches no host"],
    [{ deny: ["webfetch"] }, "case"],
    [{ ask: ["refund,wire"] }, "a rule for each"],
    [{ deny: ['Read(".env")'] }, "quotation marks"],
    [{ deny: ['refund(currency:"EUR")'] }, "quotation marks"],
    [{ deny: ['Bash("rm *")'] }, "quotation marks"],
    [{ deny: ["mcp__db__"] }, "names no tool"],
    [{ allow: ["Edit(docs/a)"], ask: ["Edit(docs/?)"] }, "never decides"],
    [{ allow: ["WebFetch(domain:https://a.test)"] }, "allows nothing"],
    [{ allow: ["mcp__*"] }, "no effect"],
    [{ allow: ["Read(../x)"] }, "no effect"],
    [{ allow: ["Bash(* --version)"] }, "any program"],
    [{ allow: ["Bash(git log:*)"], ask: ["Bash(git *)"] }, 'the ask rule "Bash(git *)" covers it'],
    [{ allow: ["Bash(ls)"], deny: ["Bash"] }, "never decides"],
    [{ ask: ["mcp__a__b"], deny: ["mcp__a"] }, "never decides"],
    [{ allow: ["Edit(src/gen/**)"], deny: ["Read(src/**)"] }, "never decides"],
    [{ allow: ["WebFetch(domain:x.a.test)"], deny: ["WebFetch(domain:*.a.test)"] }, "never decides"],
  ])("%j", (lists, words) => {
    expect(warningsOn(rulesOf(lists)).map(({ message }) => message)).toEqual([
      expect.stringContaining(words),
    ]);
  });

  test.each<Lists>([
    { deny: ["Bash(curl * | jq *)", "post(body:<script*)"] },
    { allow: ["Edit(docs/*)"], ask: ["Edit(docs/?)", "Edit(docs/[!a])"] },
  ])("%j draws none", (lists) => expect(warningsOn(rulesOf(lists))).toEqual([]));

  test("sound rules draw none", () => {
    const allow = [
      "Bash(git *)",
      "Read(src/**)",
      "Read(sample.env)",
      "mcp__a",
      "Agent(Explore)",
      "WebSearch",
    ];
    const deny = ["Bash(git push *)", "Edit(src/**)", "Read(*.env)", "Read(!sample.env)", "mcp__a__drop"];
    expect(warningsOn(rulesOf({ allow, deny }))).toEqual([]);
  });
});
