name: Review

# Not pull_request_target: this runs the pull request's code, so it gets no secrets and can write nothing.
on: pull_request

permissions:
  contents: read
  pull-requests: read

concurrency:
  group: review-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  review:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - name: Read what reviewers have accepted
        id: accepted
        env:
          GH_TOKEN: ${{ github.token }}
          REVIEWS: repos/${{ github.repository }}/pulls/${{ github.event.pull_request.number }}/reviews
          HEAD: ${{ github.event.pull_request.head.sha }}
        run: |
          gh api --paginate "$REVIEWS" > "$RUNNER_TEMP/reviews.json"
          jq --raw-output --slurp '"names=" + ([
              .[][]
              | select(.state == "APPROVED" and .commit_id == env.HEAD)
              | select(.author_association | IN("OWNER", "MEMBER", "COLLABORATOR"))
              | .body | scan("--accept[ =]+[\u0027]?([^\\s`\u0027]+)")[0]
            ] | join(","))' "$RUNNER_TEMP/reviews.json" >> "$GITHUB_OUTPUT"
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2 # the merge commit, whose first parent is the base
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install tox
      - run: tox -e review -- HEAD^1 --device cpu --accept "$ACCEPTED"
        env:
          ACCEPTED: ${{ steps.accepted.outputs.names }}
      - if: ${{ always() && hashFiles('tf-contract-report/comment.md') != '' }}
        run: cat tf-contract-report/comment.md >> "$GITHUB_STEP_SUMMARY"
      - if: ${{ always() && hashFiles('tf-contract-report/comment.md') != '' }}
        uses: actions/upload-artifact@v4
        with:
          name: review-report
          path: tf-contract-report
          overwrite: true
