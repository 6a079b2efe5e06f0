project('app', 'cuda')

executable('app', '../common/main.cu', '../common/amplify.cu', cuda_args: '-arch=sm_80')
