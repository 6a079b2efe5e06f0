name: nvcache
description: Installs nvcache, and keeps its cache in GitHub's cache as one bundle. See docs/bundles.md.
inputs:
  step:
    description: "`restore` before the build, or `save` after it."
    default: restore
  key:
    description: Tells this job's cache from those of other jobs. Give each job of a matrix its own, in both steps.
    default: ${{ github.job }}
  release:
    description: The URL of a directory with a release's archives and SHA256SUMS. By default, this version's release.
    default: ""

runs:
  using: composite
  steps:
    - if: inputs.step != 'restore' && inputs.step != 'save'
      shell: bash
      run: echo "::error::step must be restore or save" && exit 1

    - if: inputs.step == 'restore'
      shell: bash
      run: '"$GITHUB_ACTION_PATH/action.sh" install'
      env:
        RELEASE: ${{ inputs.release }}
        ACTION_REPOSITORY: ${{ github.action_repository }}
    - if: inputs.step == 'restore'
      uses: actions/cache/restore@v4
      with:
        path: ~/nvcache.bundle
        key: nvcache/${{ runner.arch }}/${{ inputs.key }}/${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: nvcache/${{ runner.arch }}/${{ inputs.key }}/
    - if: inputs.step == 'restore'
      shell: bash
      run: '"$GITHUB_ACTION_PATH/action.sh" restore'

    - if: inputs.step == 'save'
      shell: bash
      run: '"$GITHUB_ACTION_PATH/action.sh" save'
      env:
        JOB_STATUS: ${{ job.status }}
    - if: inputs.step == 'save'
      uses: actions/cache/save@v4
      with:
        path: ~/nvcache.bundle
        key: nvcache/${{ runner.arch }}/${{ inputs.key }}/${{ github.run_id }}-${{ github.run_attempt }}
