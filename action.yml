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
  token:
    description: A token that may read the releases of the action's repository, if that is private.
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
        TOKEN: ${{ inputs.token }}
        ACTION_REPOSITORY: ${{ github.action_repository }}

    - id: cache
      shell: bash
      run: '"$GITHUB_ACTION_PATH/action.sh" name'
      env:
        KEY: ${{ inputs.key }}
    - if: inputs.step == 'restore'
      uses: actions/cache/restore@v5
      with:
        path: ~/nvcache.bundle
        key: ${{ steps.cache.outputs.prefix }}${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: ${{ steps.cache.outputs.prefix }}
    - if: inputs.step == 'restore'
      shell: bash
      run: '"$GITHUB_ACTION_PATH/action.sh" restore'

    - if: inputs.step == 'save'
      id: export
      shell: bash
      run: '"$GITHUB_ACTION_PATH/action.sh" save'
      env:
        JOB_STATUS: ${{ job.status }}
    - if: steps.export.outputs.has-bundle == 'true'
      uses: actions/cache/save@v5
      with:
        path: ~/nvcache.bundle
        key: ${{ steps.cache.outputs.prefix }}${{ github.run_id }}-${{ github.run_attempt }}
    - if: always() && inputs.step == 'save'
      shell: bash
      run: '"$GITHUB_ACTION_PATH/action.sh" clean'
