name: EXL3 Lab
description: Break your kernels on purpose, and fail if your tests do not notice

inputs:
  arguments:
    description: What follows `lab`, as a shell would read it
    default: matrix
  directory:
    description: The folder of lab.toml
    default: .
  artifact:
    description: The name under which the report is uploaded; it must differ between the jobs of a workflow
    default: lab-report

runs:
  using: composite
  steps:
    - name: Install the lab
      shell: bash
      run: |
        root="$RUNNER_TOOL_CACHE/exl3-lab"
        cargo install --locked --path "$GITHUB_ACTION_PATH/lab" --root "$root" --target-dir "$root/build"
        echo "$root/bin" >>"$GITHUB_PATH"
    - name: Run it
      shell: bash
      env:
        ARGUMENTS: ${{ inputs.arguments }}
        DIRECTORY: ${{ inputs.directory }}
      # xargs splits the words and heeds quotes, and runs nothing that they hold.
      run: |
        mapfile -t words < <(xargs printf '%s\n' <<<"$ARGUMENTS")
        lab -d "$DIRECTORY" -o lab.out "${words[@]}"
    - uses: actions/upload-artifact@v6
      if: ${{ !cancelled() }}
      with:
        name: ${{ inputs.artifact }}
        path: lab.out
        overwrite: true
